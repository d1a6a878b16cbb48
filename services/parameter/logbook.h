// The log behind DURABILITY_STEP: steps since the last commit, pushes that wait for their step, and
// stashes with a lease. Each is a record of its own, which stays until a sweep finds it obsolete.
#ifndef SERVICES_PARAMETER_LOGBOOK_H
#define SERVICES_PARAMETER_LOGBOOK_H

#include "services/parameter/component.h"
#include "services/parameter/gradient.h"

// Whether the component, which must exist, writes a log now. It needs the lock or a claim.
bool logbook_is_kept(const component *self);

// These two need CLAIM_STATE and not the lock. They return when the record is on the disk.

typedef struct logged_step {
  const PbStepRequest *request;
  const push_id *id;
  const gather_round *round;  // or NULL
  const gradient *sum;        // or NULL
  paged *gap_weights;         // or NULL
  dtype gap_type;
} logged_step;

bool logbook_write_step(component *self, const logged_step *step, status *error);
bool logbook_write_push(component *self, const push_id *id, const gradient *pushed, status *error);

// These two need neither.

// Logs a stash, unless it is logged or gone, or there is no log.
bool logbook_write_stash(component *self, uint64_t id, status *error);

// Removes the obsolete records from the store.
bool logbook_sweep(component *self, status *error);

// The rest need the lock.

// Notes a record that is in the store.
void logbook_note(component *self, record_id id, const PbRecord *record);

// Marks the pushes that no longer count, for the next sweep. CLAIM_STATE must be free.
void logbook_disown_pushes(component *self);

// The size of the logged steps, as a share of what they may have before a commit replaces them.
double logbook_fullness(const component *self);

#endif
