// A served stage's tensors, as one component on a parameter service: its versions, steps and
// commits. It is for one thread.
#ifndef SERVICES_WORKER_SERVING_LEARNER_H
#define SERVICES_WORKER_SERVING_LEARNER_H

#include "services/client/client.h"
#include "services/worker/serving/serving.h"

// A version that a Backward may still ask for.
typedef struct held_version {
  uint64_t version, holders;
  uint64_t stash;  // 0 while it is the present one
} held_version;

// Starts as {0}.
typedef struct learner {
  const serving_options *options;
  const job *job;
  client *service;
  char *name;
  layout tensors;  // those of the stage's components in the partition, end to end
  size_t parts[MODULE_MAX_COMPONENTS], part_count;
  dtype precision;
  bool learns;

  uint64_t generation;
  _Atomic uint64_t version, skipped_steps;  // any thread may read these
  void *weights;
  void *older;  // those of `older_version`, or NULL
  uint64_t older_version;
  held_version *held;
  size_t held_count;

  float *gradient;
  bool *has_gradient;
  int64_t gathered_calls;  // towards the next step
  uint64_t committed_version;
  double committed_at;
} learner;

// Creates the component, or goes back to its last commit and gives that one's module state, for
// free(). A frozen learner changes nothing on the service. Close it after a failure too.
bool learner_open(learner *self, const serving_options *options, dtype precision,
                  module_bytes *state, status *error);
void learner_close(learner *self);

// Fills `values` from a stash, or with 0 from the present version.
bool learner_pull(const learner *self, uint64_t stash, void *values, status *error);

// Keeps the present version for learner_lend until it is let go, and returns it.
uint64_t learner_hold(learner *self);
void learner_let_go(learner *self, uint64_t version);

// Gives a pass the weights of the present version or of a held one. STATUS_NOT_FOUND if the service
// has had no room for that.
bool learner_lend(learner *self, uint64_t version, module_pass *pass, status *error);

// Gives a pass a gradient of zeros to add to.
void learner_lend_gradient(learner *self, bool reports_gradients, module_pass *pass);

// Refuses that gradient if it has a NaN, or numbers whose squares would overflow in the optimizer.
bool learner_check_gradient(const learner *self, status *error);

// Counts that gradient for so many calls, and steps if that makes enough of them.
bool learner_add(learner *self, int64_t calls, status *error);

bool learner_is_commit_due(const learner *self);

// `is_last`: a step that is partly gathered is made first, since no commit holds one.
bool learner_commit(learner *self, module_bytes state, bool is_last, status *error);

#endif
