// Checks of certificates and keys in PEM. gRPC refuses a bad one without saying why.
#ifndef SERVICES_RPC_PEM_H
#define SERVICES_RPC_PEM_H

#include "services/base/status.h"

// That there is at least one, and that none is malformed.
bool pem_check_certificates(const char *text, status *error);

// These two are about the first of certificates that have passed the check above.
bool pem_check_dates(const char *certificates, status *error);
bool pem_check_key(const char *key, const char *certificates, status *error);

#endif
