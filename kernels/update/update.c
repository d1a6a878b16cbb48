#include "kernels/update/update.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "kernels/update/loops.h"
#include "kernels/update/offload.h"
#include "kernels/update/whole.h"
#include "kernels/vector/denormals.h"
#include "services/base/memory.h"

static double *new_slots(const update_plan *plan) {
  return memory_new(double, blocks_first_slot(plan->offsets, plan->tensors->count));
}

static double tensor_total(const update_plan *plan, const double *slots, size_t tensor) {
  return blocks_total(slots + blocks_first_slot(plan->offsets, tensor),
                      plan->offsets[tensor + 1] - plan->offsets[tensor]);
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

// A whole tensor of more than one block gets all the threads, after the blocks have run.
static bool needs_threads(const pass *self, size_t tensor) {
  return recipes_for(&self->numbers, tensor)->whole && !offload_takes(self, tensor) &&
         self->plan->tensors->tensors[tensor].elements > BLOCK_ELEMENTS;
}

static void run_block(void *context, const block *part) {
  const pass *self = context;
  if (offload_takes(self, part->array)) return;
  elementwise_job job = pass_job(self, part);
  if (job.stash) {
    self->gap_squares[part->slot] =
        loops_current()->squares(job.stash, job.stash_type, job.from.weights, job.count);
  }
  if (!recipes_for(&self->numbers, part->array)->whole) {
    if (self->args->to && !job.rule) carry_over(self, part);
    elementwise_run(&job);
  } else if (!needs_threads(self, part->array)) {
    void *scratch = memory_zeroed(1, whole_scratch_bytes(self->plan, self->args, part->array));
    whole_run(NULL, self, part->array, &job, scratch);
    free(scratch);
  }
}

static void want_block(void *context, const block *part) {
  const pass *self = context;
  if (offload_takes(self, part->array)) return;
  pass_want_gap(self, part);
  if (!needs_threads(self, part->array)) pass_want_work(self, part);
}

static bool run_whole(pool *threads, const pass *self, size_t tensor, void *scratch,
                      status *error) {
  feed *parts = self->args->feed;
  block all = {tensor, 0, self->plan->tensors->tensors[tensor].elements};
  if (parts) pass_want_work(self, &all);
  if (parts && !parts->bring(parts, error)) return false;
  elementwise_job places = pass_job(self, &all);
  whole_run(threads, self, tensor, &places, scratch);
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
  bool ok = scratch && update_reserve(plan, args, error);
  for (size_t i = 0; ok && args->to && i < count; i++) {
    args->to->counters[i] = recipes_for(&self->numbers, i)->counters;
  }
  int64_t *offsets = ok ? pass_join_tensors(self) : NULL;
  block_pass blocks = {
      offsets, count, run_block, want_block, self, args->feed, .flushes_denormals = true};
  ok = ok && blocks_run(threads, &blocks, error);
  free(offsets);
  for (size_t i = 0; ok && i < count; i++) {
    if (needs_threads(self, i)) ok = run_whole(threads, self, i, scratch->data, error);
  }
  ok = ok && (!args->offload.unit || offload_run(threads, self, error));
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

bool update_predict(pool *threads, const update_plan *plan, const update_step_args *args,
                    status *error) {
  update_step_args own = {.from = args->from,
                          .gradient = args->gradient,
                          .gradient_scale = 1,
                          .outputs = args->outputs,
                          .output_count = 1,
                          .feed = args->feed,
                          .offload = {args->offload.unit, args->offload.has_from}};
  return run_pass(threads, &(pass){.plan = plan, .args = &own}, error);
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
  self->squares[part->slot] =
      loops_current()->squares(element_at(array, type, part->start), type, NULL, part->count);
}

static void want_gradient(void *context, const block *part) {
  const norm *self = context;
  pass_want_elements(self->feed, gradient_of(self->plan, self->gradient, part->array),
                     self->gradient->type, part->start, part->count);
}

bool update_squared_norm(pool *threads, const update_plan *plan, const update_tensors *gradient,
                         feed *parts, double *total, status *error) {
  norm self = {plan, gradient, parts, new_slots(plan)};
  size_t count = plan->tensors->count;
  block_pass blocks = {
      plan->offsets, count, measure_block, want_gradient, &self, parts, .flushes_denormals = true};
  bool ok = blocks_run(threads, &blocks, error);
  *total = 0;
  for (size_t i = 0; i < count; i++) *total += tensor_total(plan, self.squares, i);
  free(self.squares);
  return ok;
}
