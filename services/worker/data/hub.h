// Models on the Hugging Face Hub.
#ifndef SERVICES_WORKER_DATA_HUB_H
#define SERVICES_WORKER_DATA_HUB_H

#include "services/base/status.h"

// Whether it has the form OWNER/NAME, and is not a path that exists.
bool hub_is_name(const char *text);

// Sees a folder that may lack its weights yet, so that none are fetched in vain.
typedef bool hub_check(const char *folder, status *error);

// The folder with the model's files, whose last part is its commit, for free(). They are fetched if
// need be. `revision` may be NULL for the main branch. A commit that was fetched before needs
// neither the network nor Python.
char *hub_fetch(const char *name, const char *revision, hub_check *check, status *error);

#endif
