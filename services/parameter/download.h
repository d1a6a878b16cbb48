// A loader's side of Donate calls.
#ifndef SERVICES_PARAMETER_DOWNLOAD_H
#define SERVICES_PARAMETER_DOWNLOAD_H

#include "services/parameter/cargo.h"
#include "services/parameter/peers.h"

// Starts the call, and sets the peer's `manifest` and `digest`.
bool download_open(peer *self, const char *name, bool with_digest, status *error);

// Fills the cargo from all peers whose call is open, or from `only` if that is not NULL. Each takes
// blocks as fast as it can, and those of one that fails go to the others. *is_complete is false if
// all have failed. This itself fails only if the caller has left.
bool download_fill(peer_group *group, const peer *only, cargo *target, bool *is_complete,
                   status *error);

#endif
