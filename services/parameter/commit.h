// The calls that change what the store holds of a component.
#ifndef SERVICES_PARAMETER_COMMIT_H
#define SERVICES_PARAMETER_COMMIT_H

#include "services/parameter/component.h"

bool commit_check_options(const PbCommitOptions *options, status *error);

// Makes a component that does not exist yet start from the snapshot, which it takes.
bool commit_first(component *self, snapshot *content, const PbCommitOptions *options,
                  status *error);

// Loads a component that has only its history, as the service starts.
bool commit_restore(component *self, status *error);

// `info`, without metadata, may be NULL.
bool commit_now(component *self, const PbCommitOptions *options, uint64_t generation,
                const waiter *caller, PbCommitInfo *info, status *error);

// Makes an automatic commit if one is due, or at the service's exit, if there is anything to lose.
bool commit_if_due(component *self, bool exiting, status *error);

// At the service's exit, with no other thread left: records it if a restart will lose nothing.
void commit_seal(component *self);

bool commit_rewind(component *self, const PbRewindRequest *request, const waiter *caller,
                   status *error);

// Replaces the state by `replacement`, to which it takes a reference.
bool commit_replace(component *self, snapshot *content, const PbSetStateRequest *request,
                    const waiter *caller, status *error);

bool commit_release(component *self, const PbReleaseRequest *request, const waiter *caller,
                    status *error);

bool commit_delete(component *self, uint64_t generation, const waiter *caller, status *error);

// Whether the log calls for a commit, and none is under way. It needs the lock.
bool commit_is_log_full(const component *self);

// Commits the present state on a thread, which takes over CLAIM_STORE. It needs the lock.
void commit_in_background(component *self, const PbCommitOptions *options);

#endif
