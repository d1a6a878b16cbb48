// A component, and what the files that implement its calls share: pull.c, step.c and commit.c.
#ifndef SERVICES_PARAMETER_COMPONENT_H
#define SERVICES_PARAMETER_COMPONENT_H

#include "services/base/meter.h"
#include "services/parameter/gather.h"
#include "services/parameter/history.h"
#include "services/parameter/resources.h"
#include "services/parameter/snapshot.h"
#include "services/parameter/waiter.h"

// Long work is done with the lock released and one or both of these claims held instead.
typedef enum claim {
  CLAIM_NONE = 0,
  CLAIM_STATE = 1,  // the state's arrays and the gathered gradients
  CLAIM_STORE = 2,  // the history, which its holder may read without the lock
  CLAIM_BOTH = 3,
} claim;

// The pushes of those who share steps, or of one independent writer.
typedef struct writer_group {
  uint64_t contributor;
  gather gather;
} writer_group;

// A call whose caller has gone ends within moments, so few withdrawals need remembering.
enum { COMPONENT_WITHDRAWN = 256 };

// One of the records of logbook.h.
typedef struct log_entry {
  record_id id;
  PbRecord__KindCase kind;
  uint64_t generation;  // 0 once a later record has taken its place
  uint64_t number;      // a step's version, or a stash's id
  size_t bytes;         // a step's, as are the next two
  int64_t unix_seconds;
  origin origin;
  push_id push;
} log_entry;

// For the metrics: each figure of the last step that gave the means to know it.
typedef struct step_figures {
  bool has_norm, has_staleness, has_gap;
  double grad_norm, staleness, gap;
} step_figures;

typedef struct component {
  atomic_int references;
  char *name;
  resources *shared;

  pthread_mutex_t lock;
  pthread_cond_t changed;
  int claimed;
  state *state;  // NULL until it has been created, and after it is deleted
  uint64_t generation;
  stash_list stashes;
  writer_group **groups;  // least recently used first
  size_t group_count;
  uint64_t withdrawn[COMPONENT_WITHDRAWN];  // a ring of request ids
  size_t withdrawals;
  bool has_stepped_on_host, has_prepared;  // for component_keep_ready
  step_figures last_step;
  meter step_durations;  // needs no lock

  log_entry *log;
  size_t log_count;
  bool is_replaying;
  bool is_arriving;  // loaded under a new name and not yet stored: it may be read, but not stepped

  history history;
  uint64_t changes, stored_changes;  // equal while the current commit holds the present state
  double committed_at;
  status commit_error;
  pthread_t committer;  // the last background commit's thread
  bool has_committer;
} component;

component *component_create(const char *name, resources *shared);
component *component_retain(component *self);
void component_release(component *self);  // accepts NULL

// A reference to the definition. A *generation of 0 is replaced by the present one, which later
// checks then hold the caller to; any other must be the present one.
definition *component_definition(component *self, uint64_t *generation, status *error);

// False if the component does not exist.
bool component_version(component *self, uint64_t *version);

// For rpc_free. NULL if the component does not exist.
PbComponent *component_describe(component *self, const PbDescribeRequest *request, status *error);

// A reference to the present state. *generation is as for component_definition.
state *component_pin(component *self, const waiter *caller, uint64_t *generation, status *error);

// Drops the stashes whose lease has run out.
void component_expire(component *self);

// Keeps memory ready for the copy of the state that the step after a commit writes, so that it need
// not wait for the kernel to supply it. One thread calls this, every few seconds at least.
void component_keep_ready(component *self);

// The rest need the lock.

// Waits until the claims are free, and checks that the component exists and, unless `generation`
// is 0, is of that generation. It does not take the claims.
bool component_await(component *self, claim needed, uint64_t generation, const waiter *caller,
                     status *error);

// Takes claims that are free, and unlocks.
void component_begin(component *self, claim taken);

// Locks, and gives the claims back.
void component_end(component *self, claim taken);

// Starts a generation with this state and these stashes, which it takes out of the snapshot.
void component_install(component *self, snapshot *content, uint64_t generation);

// The gather that a writer's requests go to.
gather *component_gather(component *self, const push_id *id);

// The same, or NULL where that would have to be made.
const gather *component_find_gather(const component *self, const push_id *id);

// Fails for a request that was withdrawn.
bool component_check_wanted(const component *self, const push_id *id, status *error);

#endif
