// Which pushes count towards which step, and which requests are repeats. This is what makes steps
// happen exactly once. It is pure: no I/O, clock or lock, and gradients are only pointers to it.
#ifndef SERVICES_PARAMETER_GATHER_H
#define SERVICES_PARAMETER_GATHER_H

#include <stddef.h>
#include <stdint.h>

#include "services/base/status.h"

enum { GATHER_MAX_CONTRIBUTORS = 4096, GATHER_MAX_PUSHES = 1 << 20 };

// As the API's Writer.
typedef struct push_id {
  uint64_t step, contributor, sequence, request_id;
} push_id;

// One contributor's pushes to one step.
typedef struct contribution {
  uint64_t contributor;
  uint64_t *request_ids;  // by sequence
  size_t pushes;
  void *folded;         // the sum of its pushes, owned by the gather
  const void *carried;  // or of all but the last, which a waiting Step call holds here
} contribution;

typedef struct step_answer {
  uint64_t version, skipped_steps;
  double grad_norm, gap, rate;
  bool skipped;
} step_answer;

typedef struct gather_round {
  uint64_t step;
  contribution *contributions;  // in order of contributor
  size_t count;
  uint64_t pushes;
  step_answer answer;  // once it is applied
} gather_round;

// The caller sets the first three, and the rest starts as 0.
typedef struct gather {
  uint64_t applied;  // steps so far
  uint32_t window;
  void (*discard)(void *folded);
  gather_round *rounds;  // the open ones, and the last few that were applied
  size_t round_count;
} gather;

void gather_clear(gather *self);

// NULL for a step that has had no push, or was applied too long ago.
gather_round *gather_find(const gather *self, uint64_t step);
uint64_t gather_pushes(const gather *self, uint64_t step);

// Whether some step that is not applied has a push.
bool gather_is_waiting(const gather *self);

// Whether this very push is counted.
bool gather_has(const gather *self, const push_id *id);

// Resolves step 0, and accepts a step that is open or whose answer is still known.
bool gather_check_step(const gather *self, uint64_t *step, status *error);

// Resolves the id's zeros, and says whether the push is new or a repeat. Changes nothing.
bool gather_admit(const gather *self, push_id *id, bool *is_repeat, status *error);

// The push's contribution, which is added if need be. It is valid until the gather next changes.
contribution *gather_contribution(gather *self, const push_id *id);

// Counts a push that was admitted as new.
void gather_count(gather *self, const push_id *id);

// Takes back a push, if its contribution still holds `carried`.
void gather_retract(gather *self, const push_id *id, const void *carried);

// Fails if pushes that come before the id's sequence are missing from an open step.
bool gather_check_earlier(const gather *self, const push_id *id, status *error);

// Says whether a push, or with sequence 0 a step, has counted. A push that a waiting Step call
// carries is taken back. False if the step was applied too long ago to tell.
bool gather_withdraw(gather *self, const push_id *id, bool *counted);

// Drops a contributor's pushes to the open steps. Fails if another request of its is waiting.
bool gather_withdraw_all(gather *self, const push_id *id, status *error);

// Closes the next step.
void gather_complete(gather *self, const step_answer *answer);

#endif
