// Nothing encrypts or authenticates connections, so listening beyond this machine must be asked
// for.
#ifndef SERVICES_CLI_EXPOSURE_H
#define SERVICES_CLI_EXPOSURE_H

#include "services/base/status.h"

// True for "localhost" and for loopback addresses in numbers. Other names are not looked up.
bool exposure_is_loopback(const char *host);

// `option` ("--listen") is for the message.
bool exposure_check(const char *option, const char *host, bool insecure, status *error);

#endif
