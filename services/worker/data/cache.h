// What can be made again: $WEIGHPOINT_CACHE, or weighpoint/ in the user's cache folder.
#ifndef SERVICES_WORKER_DATA_CACHE_H
#define SERVICES_WORKER_DATA_CACHE_H

#include "services/base/status.h"

// The path of the entry that `description` stands for, for free(). Makes the cache's folder.
char *cache_path(const char *description, const char *suffix, status *error);

// Waits until no other process is making the entry. Returns a descriptor to close, or -1.
int cache_lock(const char *path, status *error);

#endif
