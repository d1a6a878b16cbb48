// What the service says of its components.
#ifndef SERVICES_CLIENT_LIBRARY_DESCRIPTION_H
#define SERVICES_CLIENT_LIBRARY_DESCRIPTION_H

#include "services/client/library/visit.h"

// Checks a component's name, and puts it in a message's field.
bool description_name(const char *name, char **field, status *error);

// For rpc_free.
PbComponent *description_fetch(visit *now, const char *name, bool commit_metadata);

// Takes the message.
wp_description *description_create(PbComponent *message);

#endif
