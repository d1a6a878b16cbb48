#include "kernels/update/offload.h"

#include "kernels/update/accelerator.h"
#include "kernels/update/whole.h"
#include "services/base/memory.h"

enum { PART_ELEMENTS = 64 * BLOCK_ELEMENTS };

// A tensor's weights, and then its moments by kind. An accelerator has no factored ones.
enum { STATE_ARRAYS = 1 + MOMENT_ROWS };

static float **state_array(tensor_arrays *arrays, int index) {
  return index ? &arrays->moments[index - 1] : &arrays->weights;
}

static bool steps_whole(const update_plan *plan, size_t tensor) {
  const group *owner = plan_group(plan, tensor);
  return !owner->frozen && owner->method->step;
}

bool update_can_offload(const update_plan *plan) {
  for (size_t i = 0; i < plan->tensors->count; i++) {
    if (steps_whole(plan, i) && !plan_group(plan, i)->method->takes_accelerator) return false;
  }
  return true;
}

bool update_is_heavy(const update_plan *plan) {
  for (size_t i = 0; i < plan->tensors->count; i++) {
    if (steps_whole(plan, i) && plan_group(plan, i)->method->takes_accelerator) return true;
  }
  return false;
}

// The most that run_part takes for this tensor.
static size_t room_for(const update_plan *plan, const update_step_args *args, size_t tensor) {
  bool whole = steps_whole(plan, tensor);
  int64_t elements = plan->tensors->tensors[tensor].elements;
  size_t count = (size_t)(whole ? elements : MINIMUM(elements, PART_ELEMENTS));
  size_t wide = accelerator_round(count * sizeof(float));
  size_t total = wide + accelerator_round(count * dtype_size(args->gradient.type));
  for (moment_kind kind = 0; kind < MOMENT_ROWS; kind++) {
    if (plan->planned[tensor].names.of[kind]) total += wide;
  }
  if (args->stash) total += accelerator_round(count * dtype_size(args->stash_type));
  for (size_t i = 0; i < args->output_count; i++) {
    total += accelerator_round(count * dtype_size(args->outputs[i].type));
  }
  return total + (whole ? whole_scratch_bytes(plan, args, tensor) : 0);
}

static void *begin(pool *threads, const update_plan *plan, const update_step_args *args,
                   status *error) {
  size_t most = 0;
  for (size_t i = 0; i < plan->tensors->count; i++) {
    size_t needed = room_for(plan, args, i);
    most = MAXIMUM(most, needed);
  }
  return args->offload.unit->table->begin(args->offload.unit, threads, most, error);
}

bool update_reserve(const update_plan *plan, const update_step_args *args, status *error) {
  accelerator *unit = args->offload.unit;
  if (!unit) return true;
  if (!begin(NULL, plan, args, error)) return false;
  unit->table->end(unit);
  return true;
}

// One part of a tensor on its way through the accelerator.
typedef struct trip {
  const pass *work;
  accelerator *unit;
  elementwise_job home;   // where the pass has the arrays
  elementwise_job there;  // where the accelerator does
  char *room;             // its memory that is not yet taken
} trip;

static size_t bytes_of(const trip *self, dtype type) {
  return (size_t)self->home.count * dtype_size(type);
}

// Takes room for an array, and fills it from the host unless `content` is NULL.
static void *stage(trip *self, const void *content, dtype type) {
  void *array = self->room;
  self->room += accelerator_round(bytes_of(self, type));
  if (content) self->unit->table->upload(self->unit, array, content, bytes_of(self, type));
  return array;
}

static void stage_state_array(trip *self, int index) {
  const update_offload *where = &self->work->args->offload;
  float **from = state_array(&self->there.from, index), **to = state_array(&self->there.to, index);
  if (!*from) return;
  bool is_replaced = self->home.rule && index == 1 + MOMENT_UPDATE;
  bool is_read = index == 0 || (pass_reads_moments(self->work) && !is_replaced);
  if (!where->has_from) *from = stage(self, is_read ? *from : NULL, DTYPE_FP32);
  if (!*to) return;
  if (!where->has_to)
    *to = where->has_from && self->home.rule ? stage(self, NULL, DTYPE_FP32) : *from;
  if (!self->home.rule && *to != *from) {
    self->unit->table->copy(self->unit, *to, *from, bytes_of(self, DTYPE_FP32));
  }
}

static void set_out(trip *self) {
  elementwise_job *there = &self->there;
  for (int i = 0; i < STATE_ARRAYS; i++) stage_state_array(self, i);
  if (there->gradient) there->gradient = stage(self, there->gradient, there->gradient_type);
  if (there->stash) there->stash = stage(self, there->stash, there->stash_type);
  for (size_t i = 0; i < there->output_count; i++) {
    there->outputs[i].data = stage(self, NULL, there->outputs[i].type);
  }
}

static void come_home(trip *self) {
  accelerator *unit = self->unit;
  for (size_t i = 0; i < self->home.output_count; i++) {
    unit->table->download(unit, self->home.outputs[i].data, self->there.outputs[i].data,
                          bytes_of(self, self->home.outputs[i].type));
  }
  for (int i = 0; i < STATE_ARRAYS && !self->work->args->offload.has_to; i++) {
    float *home = *state_array(&self->home.to, i);
    if (!home) continue;
    unit->table->download(unit, home, *state_array(&self->there.to, i), bytes_of(self, DTYPE_FP32));
  }
}

static void run_part(const pass *work, const block *part, char *room) {
  accelerator *unit = work->args->offload.unit;
  trip self = {work, unit, pass_job(work, part), .room = room};
  self.there = self.home;
  set_out(&self);
  const elementwise_job *job = &self.there;
  if (job->stash) {
    unit->table->squares(unit, job->stash, job->stash_type, job->from.weights, job->count,
                         work->gap_squares + part->slot);
  }
  if (recipes_for(&work->numbers, part->array)->whole) {
    whole_run(NULL, work, part->array, job, self.room);
  } else {
    unit->table->elementwise(unit, job);
  }
  come_home(&self);
}

// What the feed brought before may go, so all that is on its way there must have arrived.
static bool bring(const pass *self, const block *part, status *error) {
  feed *parts = self->args->feed;
  accelerator *unit = self->args->offload.unit;
  if (!parts) return true;
  pass_want_gap(self, part);
  pass_want_work(self, part);
  return unit->table->finish(unit, error) && parts->bring(parts, error);
}

static bool run_tensor(const pass *self, size_t tensor, char *room, status *error) {
  int64_t elements = self->plan->tensors->tensors[tensor].elements;
  int64_t stride = recipes_for(&self->numbers, tensor)->whole ? elements : PART_ELEMENTS;
  size_t first_slot = blocks_first_slot(self->plan->offsets, tensor);
  for (int64_t start = 0; start < elements; start += stride) {
    block part = {tensor, start, MINIMUM(stride, elements - start),
                  first_slot + (size_t)blocks_in(start)};
    if (!bring(self, &part, error)) return false;
    run_part(self, &part, room);
  }
  return true;
}

bool offload_run(pool *threads, const pass *self, status *error) {
  accelerator *unit = self->args->offload.unit;
  char *room = begin(threads, self->plan, self->args, error);
  if (!room) return false;
  bool ok = true;
  for (size_t i = 0; ok && i < self->plan->tensors->count; i++) {
    ok = !offload_takes(self, i) || run_tensor(self, i, room, error);
  }
  ok = ok && unit->table->finish(unit, error);
  unit->table->end(unit);
  return ok;
}
