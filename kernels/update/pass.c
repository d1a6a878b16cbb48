#include "kernels/update/pass.h"

#include "kernels/update/loops.h"
#include "services/base/memory.h"

static tensor_arrays block_arrays(const pass *self, const update_state *state, const block *part) {
  if (!state) return (tensor_arrays){0};
  tensor_arrays whole = plan_arrays(self->plan, state, part->array);
  return part->start ? tensor_arrays_from(&whole, part->start) : whole;
}

elementwise_job pass_job(const pass *self, const block *part) {
  const update_step_args *args = self->args;
  const recipe *numbers = recipes_for(&self->numbers, part->array);
  int64_t position = self->plan->offsets[part->array] + part->start;
  const void *gradient = gradient_of(self->plan, &args->gradient, part->array);
  elementwise_job job = {.count = part->count,
                         .rule = numbers->steps ? &numbers->rule : NULL,
                         .from = block_arrays(self, args->from, part),
                         .to = block_arrays(self, args->to, part),
                         .gradient = element_at(gradient, args->gradient.type, part->start),
                         .gradient_type = args->gradient.type,
                         .gradient_scale = numbers->gradient_scale,
                         .stash = element_at(args->stash, args->stash_type, position),
                         .stash_type = args->stash_type,
                         .one_step_late = args->one_step_late,
                         .stream = self->stream,
                         .output_count = args->output_count};
  for (size_t i = 0; i < args->output_count; i++) {
    const update_output *output = &args->outputs[i];
    job.outputs[i] = (elementwise_output){element_at(output->data, output->type, position),
                                          output->type, &numbers->forecasts[i]};
  }
  return job;
}

// Weights always lie end to end, and so do the moments of one group.
static bool joins_next(const pass *self, size_t tensor) {
  const recipe *numbers = recipes_for(&self->numbers, tensor);
  const update_tensors *gradient = &self->args->gradient;
  const int64_t *offsets = self->plan->offsets + tensor;
  return numbers->steps && !numbers->whole && numbers == recipes_for(&self->numbers, tensor + 1) &&
         gradient->arrays[tensor + 1] ==
             element_at(gradient->arrays[tensor], gradient->type, offsets[1] - offsets[0]);
}

int64_t *pass_join_tensors(const pass *self) {
  size_t count = self->plan->tensors->count;
  int64_t *offsets = memory_copy(self->plan->offsets, (count + 1) * sizeof *offsets);
  // Gaps, feeds and accelerators go by tensor.
  if (self->args->stash || self->args->feed || self->args->offload.unit) return offsets;
  for (size_t i = count; i-- > 1;) {
    if (joins_next(self, i - 1)) offsets[i] = offsets[i + 1];
  }
  return offsets;
}

void pass_want_elements(feed *parts, const void *array, dtype type, int64_t start, int64_t count) {
  if (count > 0)
    parts->want(parts, element_at(array, type, start), (size_t)count * dtype_size(type));
}

static void want_state(const pass *self, const update_state *state, const block *part,
                       bool moments) {
  tensor_arrays arrays = plan_arrays(self->plan, state, part->array);
  pass_want_elements(self->args->feed, arrays.weights, DTYPE_FP32, part->start, part->count);
  for (moment_kind kind = 0; moments && kind < MOMENT_COUNT; kind++) {
    if (!arrays.moments[kind]) continue;
    int64_t left = plan_moment_elements(self->plan, part->array, kind) - part->start;
    pass_want_elements(self->args->feed, arrays.moments[kind], DTYPE_FP32, part->start,
                       MINIMUM(left, part->count));
  }
}

void pass_want_work(const pass *self, const block *part) {
  const update_step_args *args = self->args;
  want_state(self, args->from, part, pass_reads_moments(self));
  if (args->to) want_state(self, args->to, part, true);
  pass_want_elements(args->feed, gradient_of(self->plan, &args->gradient, part->array),
                     args->gradient.type, part->start, part->count);
  for (size_t i = 0; i < args->output_count; i++) {
    pass_want_elements(args->feed, args->outputs[i].data, args->outputs[i].type,
                       self->plan->offsets[part->array] + part->start, part->count);
  }
}

void pass_want_gap(const pass *self, const block *part) {
  const update_step_args *args = self->args;
  if (!args->stash) return;
  pass_want_elements(args->feed, args->stash, args->stash_type,
                     self->plan->offsets[part->array] + part->start, part->count);
  want_state(self, args->from, part, false);
}
