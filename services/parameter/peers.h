// The services that one load may ask, and what has become of each.
#ifndef SERVICES_PARAMETER_PEERS_H
#define SERVICES_PARAMETER_PEERS_H

#include "proto/peers.pb-c.h"
#include "services/parameter/component.h"
#include "services/rpc/channel.h"

enum { PEERS_MAX_COUNT = 64 };

typedef struct peer {
  struct peer_group *group;
  const char *address;
  rpc_channel *channel;
  PbSurveyResponse *survey;  // NULL if it gave none
  status failure;            // why it is no donor, if it is none

  rpc_call *call;  // NULL between calls
  double heard_at;
  bool has_stalled;

  PbManifest *manifest;  // while a Donate call is open, with its digest
  uint64_t digest;
  size_t bytes;  // that it has given to the load
} peer;

// The caller sets the first three, and the rest starts as 0.
typedef struct peer_group {
  resources *shared;
  const waiter *caller;  // or NULL
  double stall_seconds;  // 0: the default
  peer *peers;
  size_t count;
  atomic_bool is_cancelled;
} peer_group;

// Asks all at once which version they have of a component, or with "" of each. It fails only for a
// wrong list or a caller who has left. The caller clears `self`, also on failure.
bool peers_survey(peer_group *self, char *const *addresses, size_t count, const char *name,
                  status *error);
void peers_clear(peer_group *self);

// Runs `task` for all peers that have not failed, at once. A task that fails, fails its peer and
// ends its call. This itself fails only if the caller has left.
typedef bool peer_task(peer *each, void *context, status *error);
bool peers_run(peer_group *self, peer_task *task, void *context, status *error);

// Starts a call that is cancelled once `heard_at` is longer ago than the group's patience.
void peer_start_call(peer *self, const char *method);
void peer_end_call(peer *self);

// "ADDRESS: why; ..." for the peers that have failed, shortened to fit a status. For free().
char *peers_explain(const peer_group *self);

#endif
