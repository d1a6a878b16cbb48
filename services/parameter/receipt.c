#include "services/parameter/receipt.h"

#include <stdlib.h>

#include "services/base/memory.h"
#include "services/rpc/message.h"

void receipt_describe_answer(const step_answer *answer, PbStepResponse *message) {
  message->version = answer->version;
  message->grad_norm = answer->grad_norm;
  message->gap = answer->gap;
  message->skipped = answer->skipped;
  message->skipped_steps = answer->skipped_steps;
  message->rate = answer->rate;
}

PbReceipt *receipt_describe(uint64_t group, uint64_t step, const gather_round *round) {
  PbReceipt message = PB_RECEIPT__INIT;
  message.group = group;
  message.step = step;
  message.n_contributions = round ? round->count : 0;
  message.contributions = (PbReceipt__Contribution **)rpc_new_list(
      &pb_receipt__contribution__descriptor, message.n_contributions);
  for (size_t i = 0; i < message.n_contributions; i++) {
    message.contributions[i]->contributor = round->contributions[i].contributor;
    message.contributions[i]->request_ids = round->contributions[i].request_ids;
    message.contributions[i]->n_request_ids = round->contributions[i].pushes;
  }
  PbStepResponse answer = PB_STEP_RESPONSE__INIT;
  if (round && round->answer.version) {
    receipt_describe_answer(&round->answer, &answer);
    message.answer = &answer;
  }
  PbReceipt *copy = rpc_copy(&message);
  free((void *)message.contributions);
  return copy;
}

void receipt_add_all(const component *self, PbCommitRecord *commit) {
  for (size_t i = 0; i < self->group_count; i++) {
    const writer_group *group = self->groups[i];
    uint64_t step = group->gather.applied;
    while (step && gather_find(&group->gather, step)) step--;
    while (step++ < group->gather.applied) {
      memory_append(commit->receipts, commit->n_receipts) =
          receipt_describe(group->contributor, step, gather_find(&group->gather, step));
    }
  }
}

gather *receipt_restore(component *self, const PbReceipt *receipt) {
  gather *pushes = component_gather(self, &(push_id){receipt->step, receipt->group});
  pushes->applied = receipt->step - 1;
  for (size_t i = 0; i < receipt->n_contributions; i++) {
    const PbReceipt__Contribution *each = receipt->contributions[i];
    for (size_t j = 0; j < each->n_request_ids; j++) {
      gather_count(pushes,
                   &(push_id){receipt->step, each->contributor, j + 1, each->request_ids[j]});
    }
  }
  const PbStepResponse *answer = receipt->answer;
  if (answer) {
    gather_complete(pushes,
                    &(step_answer){answer->version, answer->skipped_steps, answer->grad_norm,
                                   answer->gap, answer->rate, answer->skipped});
  }
  return pushes;
}
