#include "kernels/update/update.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "kernels/update/denormals.h"
#include "kernels/update/loops.h"
#include "kernels/update/recipes.h"
#include "kernels/update/whole.h"
#include "services/base/memory.h"

// One step with its outputs or, if `args` have no `to`, only the outputs.
typedef struct pass {
  const update_plan *plan;
  const update_step_args *args;
  recipes numbers;
  double *gap_squares;  // by slot; NULL without a stash
  bool stream;
} pass;

static double *new_slots(const update_plan *plan) {
  return memory_new(double, blocks_first_slot(plan->offsets, plan->tensors->count));
}

static double tensor_total(const update_plan *plan, const double *slots, size_t tensor) {
  return blocks_total(slots + blocks_first_slot(plan->offsets, tensor),
                      plan->tensors->tensors[tensor].elements);
}

// Takes a block that does not step over to the new state.
static void carry_over(const pass *self, const block *part) {
  tensor_arrays from = plan_arrays(self->plan, self->args->from, part->array);
  tensor_arrays to = plan_arrays(self->plan, self->args->to, part->array);
  if (from.weights == to.weights) return;
  const array_loops *loops = loops_current();
  loops->cast(to.weights + part->start, DTYPE_FP32, from.weights + part->start, DTYPE_FP32,
              part->count, self->stream);
  for (moment_kind kind = 0; kind < MOMENT_COUNT; kind++) {
    if (!from.moments[kind]) continue;
    // No moment is longer than its tensor, so the tensor's blocks cover it.
    int64_t left = plan_moment_elements(self->plan, part->array, kind) - part->start;
    if (left <= 0) continue;
    loops->cast(to.moments[kind] + part->start, DTYPE_FP32, from.moments[kind] + part->start,
                DTYPE_FP32, MINIMUM(left, part->count), self->stream);
  }
}

static tensor_arrays block_arrays(const pass *self, const update_state *state, const block *part) {
  tensor_arrays whole = plan_arrays(self->plan, state, part->array);
  return tensor_arrays_from(&whole, part->start);
}

static void run_elementwise(const pass *self, const recipe *numbers, const block *part) {
  const update_step_args *args = self->args;
  int64_t position = self->plan->offsets[part->array] + part->start;
  const void *gradient = gradient_of(self->plan, &args->gradient, part->array);
  elementwise_job job = {.count = part->count,
                         .from = block_arrays(self, args->from, part),
                         .gradient = element_at(gradient, args->gradient.type, part->start),
                         .gradient_type = args->gradient.type,
                         .gradient_scale = numbers->gradient_scale,
                         .stash = element_at(args->stash, args->stash_type, position),
                         .stash_type = args->stash_type,
                         .one_step_late = args->one_step_late,
                         .stream = self->stream,
                         .output_count = args->output_count};
  if (numbers->steps) {
    job.rule = &numbers->rule;
    job.to = block_arrays(self, args->to, part);
  } else if (args->to) {
    carry_over(self, part);
  }
  for (size_t i = 0; i < args->output_count; i++) {
    const update_output *output = &args->outputs[i];
    job.outputs[i] = (struct elementwise_output){element_at(output->data, output->type, position),
                                                 output->type, &numbers->forecasts[i]};
  }
  elementwise_run(&job);
}

// A whole tensor of more than one block gets all the threads, after the blocks have run.
static bool needs_threads(const pass *self, size_t tensor) {
  return recipes_for(&self->numbers, tensor)->whole &&
         self->plan->tensors->tensors[tensor].elements > BLOCK_ELEMENTS;
}

static void run_block(void *context, const block *part) {
  const pass *self = context;
  const update_step_args *args = self->args;
  const recipe *numbers = recipes_for(&self->numbers, part->array);
  unsigned mode = denormals_flush();
  if (args->stash) {
    int64_t position = self->plan->offsets[part->array] + part->start;
    self->gap_squares[part->slot] =
        loops_current()->squares(element_at(args->stash, args->stash_type, position),
                                 args->stash_type, args->from->weights + position, part->count);
  }
  if (!numbers->whole) {
    run_elementwise(self, numbers, part);
  } else if (!needs_threads(self, part->array)) {
    void *scratch = memory_zeroed(1, whole_scratch_bytes(self->plan, args, part->array));
    whole_run(NULL, self->plan, args, part->array, scratch);
    free(scratch);
  }
  denormals_restore(mode);
}

static void want_elements(feed *parts, const void *array, dtype type, int64_t start,
                          int64_t count) {
  if (count > 0)
    parts->want(parts, element_at(array, type, start), (size_t)count * dtype_size(type));
}

static void want_state(const pass *self, const update_state *state, const block *part,
                       bool moments) {
  tensor_arrays arrays = plan_arrays(self->plan, state, part->array);
  want_elements(self->args->feed, arrays.weights, DTYPE_FP32, part->start, part->count);
  for (moment_kind kind = 0; moments && kind < MOMENT_COUNT; kind++) {
    if (!arrays.moments[kind]) continue;
    int64_t left = plan_moment_elements(self->plan, part->array, kind) - part->start;
    want_elements(self->args->feed, arrays.moments[kind], DTYPE_FP32, part->start,
                  MINIMUM(left, part->count));
  }
}

// All that stepping and predicting these elements touches, but for the stash.
static void want_work(const pass *self, const block *part) {
  const update_step_args *args = self->args;
  want_state(self, args->from, part, args->to || args->outputs[0].ahead > 0);
  if (args->to) want_state(self, args->to, part, true);
  want_elements(args->feed, gradient_of(self->plan, &args->gradient, part->array),
                args->gradient.type, part->start, part->count);
  for (size_t i = 0; i < args->output_count; i++) {
    want_elements(args->feed, args->outputs[i].data, args->outputs[i].type,
                  self->plan->offsets[part->array] + part->start, part->count);
  }
}

static void want_block(void *context, const block *part) {
  const pass *self = context;
  const update_step_args *args = self->args;
  if (args->stash) {
    want_elements(args->feed, args->stash, args->stash_type,
                  self->plan->offsets[part->array] + part->start, part->count);
    want_state(self, args->from, part, false);
  }
  if (!needs_threads(self, part->array)) want_work(self, part);
}

static bool run_whole(pool *threads, const pass *self, size_t tensor, void *scratch,
                      status *error) {
  feed *parts = self->args->feed;
  if (parts) want_work(self, &(block){tensor, 0, self->plan->tensors->tensors[tensor].elements});
  if (parts && !parts->bring(parts, error)) return false;
  whole_run(threads, self->plan, self->args, tensor, scratch);
  return true;
}

static buffer *create_scratch(const pass *self, status *error) {
  size_t bytes = 0;
  for (size_t i = 0; i < self->plan->tensors->count; i++) {
    if (!needs_threads(self, i)) continue;
    size_t needed = whole_scratch_bytes(self->plan, self->args, i);
    bytes = MAXIMUM(bytes, needed);
  }
  return buffer_create(bytes, error);
}

static bool run_pass(pool *threads, pass *self, status *error) {
  const update_plan *plan = self->plan;
  const update_step_args *args = self->args;
  size_t count = plan->tensors->count;
  assert(args->output_count <= UPDATE_MAX_OUTPUTS);
  self->stream = plan->tensors->elements >= STREAMING_ELEMENTS;
  unsigned mode = denormals_flush();
  buffer *scratch =
      recipes_make(&self->numbers, plan, args, error) ? create_scratch(self, error) : NULL;
  bool ok = scratch != NULL;
  for (size_t i = 0; ok && args->to && i < count; i++) {
    args->to->counters[i] = recipes_for(&self->numbers, i)->counters;
  }
  block_pass blocks = {plan->offsets, count, run_block, want_block, self, args->feed};
  ok = ok && blocks_run(threads, &blocks, error);
  for (size_t i = 0; ok && i < count; i++) {
    if (needs_threads(self, i)) ok = run_whole(threads, self, i, scratch->data, error);
  }
  denormals_restore(mode);
  buffer_release(scratch);
  recipes_clear(&self->numbers);
  return ok;
}

bool update_step(pool *threads, const update_plan *plan, const update_step_args *args, double *gap,
                 status *error) {
  pass self = {.plan = plan, .args = args, .gap_squares = args->stash ? new_slots(plan) : NULL};
  bool ok = run_pass(threads, &self, error);
  if (ok) args->to->version = args->from->version + 1;
  double total = 0;
  for (size_t i = 0; self.gap_squares && i < plan->tensors->count; i++) {
    total += sqrt(tensor_total(plan, self.gap_squares, i));
  }
  if (gap) *gap = total;
  free(self.gap_squares);
  return ok;
}

bool update_predict(pool *threads, const update_plan *plan, const update_state *state,
                    const update_tensors *pending, const update_output *output, feed *parts,
                    status *error) {
  update_step_args args = {
      .from = state, .gradient_scale = 1, .outputs = output, .output_count = 1, .feed = parts};
  if (pending) args.gradient = *pending;
  return run_pass(threads, &(pass){.plan = plan, .args = &args}, error);
}

typedef struct norm {
  const update_plan *plan;
  const update_tensors *gradient;
  feed *feed;
  double *squares;  // by slot
} norm;

static void measure_block(void *context, const block *part) {
  const norm *self = context;
  const void *array = gradient_of(self->plan, self->gradient, part->array);
  dtype type = self->gradient->type;
  if (!array) return;
  unsigned mode = denormals_flush();
  self->squares[part->slot] =
      loops_current()->squares(element_at(array, type, part->start), type, NULL, part->count);
  denormals_restore(mode);
}

static void want_gradient(void *context, const block *part) {
  const norm *self = context;
  want_elements(self->feed, gradient_of(self->plan, self->gradient, part->array),
                self->gradient->type, part->start, part->count);
}

bool update_squared_norm(pool *threads, const update_plan *plan, const update_tensors *gradient,
                         feed *parts, double *total, status *error) {
  norm self = {plan, gradient, parts, new_slots(plan)};
  size_t count = plan->tensors->count;
  block_pass blocks = {plan->offsets, count, measure_block, want_gradient, &self, parts};
  bool ok = blocks_run(threads, &blocks, error);
  *total = 0;
  for (size_t i = 0; i < count; i++) *total += tensor_total(plan, self.squares, i);
  free(self.squares);
  return ok;
}
