// What a component knows of the requests that made its steps, in the store's form.
#ifndef SERVICES_PARAMETER_RECEIPT_H
#define SERVICES_PARAMETER_RECEIPT_H

#include "services/parameter/component.h"

void receipt_describe_answer(const step_answer *answer, PbStepResponse *message);

// For rpc_free. `round` is NULL for a step with no pushes.
PbReceipt *receipt_describe(uint64_t group, uint64_t step, const gather_round *round);

// The rest need the lock.

// Adds those of all steps that are still remembered to a record that rpc_copy made.
void receipt_add_all(const component *self, PbCommitRecord *commit);

// Counts the receipt's pushes again, as those of its group's next step, and closes that step if the
// receipt has its answer.
gather *receipt_restore(component *self, const PbReceipt *receipt);

#endif
