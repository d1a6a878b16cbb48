// Two steps of a stage that runs ahead of its device, whose streams take every liberty they have.
#include <stdlib.h>

#include "kernels/cpu/cpu.h"
#include "services/base/memory.h"
#include "services/worker/stage/drain.h"
#include "tests/services/worker/models/pipeline.h"
#include "tests/services/worker/models/remote_device.h"
#include "tests/support/check.h"

enum { STEPS = 2, MICRO_BATCHES = 2, ORDERS = 4 };

typedef struct trial {
  device *gpu;
  pipeline model;
  drain *drain;
  device_event *arrived[STEPS];
  mirror weights, gradients[STEPS];
} trial;

static void ignore_work(void *context, bool is_working) {
  (void)context;
  (void)is_working;
}

typedef struct outlet {
  trial *owner;
  const mirror *gradients;
} outlet;

static void release(void *context, const float *gradients, int64_t count) {
  const outlet *self = context;
  drain_piece(self->owner->drain, self->gradients, 1, gradients, (size_t)count * sizeof(float));
}

static model_stage shape_on(device *on, bool streams) {
  return (model_stage){on,          .stages = 1,       .slots = 1, .sequences = 2,
                       .length = 9, .streams = streams};
}

static size_t size_of(const pipeline *model) {
  return (size_t)model->partition.components[0].tensors.elements * sizeof(float);
}

// The bits of `order` say which of the two transfer streams are eager.
static void open_trial(trial *self, const model_config *config, bool streams, int order) {
  *self = (trial){remote_open(DTYPE_FP32, SIZE_MAX)};
  device *gpu = self->gpu;
  *remote_habits_of(gpu) = (remote_habits){{false, order & 1, order & 2}};
  model_stage shape = shape_on(gpu, streams);
  pipeline_open(&self->model, config, &shape);
  self->drain = drain_create(gpu);
  device *memory = streams ? NULL : gpu;
  size_t size = size_of(&self->model);
  assert_ok(mirror_create(&self->weights, memory, self->model.weights[0], size, NULL, &error));
  assert_ok(mirror_upload(&self->weights, &error));
  for (mirror *each = self->gradients; each < self->gradients + STEPS; each++) {
    const mirror *twin = each > self->gradients ? self->gradients : NULL;
    assert_ok(mirror_create(each, memory, memory_zeroed(size, 1), size, twin, &error));
    mirror_zero(each);
    self->arrived[each - self->gradients] = gpu->table->streams->create_event(gpu);
  }
  assert_ok(gpu->table->finish(gpu, &error));
}

static void close_trial(trial *self) {
  mirror_destroy(&self->weights);
  for (int step = 0; step < STEPS; step++) {
    void *host = self->gradients[step].host;
    mirror_destroy(&self->gradients[step]);
    free(host);
    self->gpu->table->streams->destroy_event(self->gpu, self->arrived[step]);
  }
  drain_destroy(self->drain);
  pipeline_close(&self->model);
  self->gpu->table->destroy(self->gpu);
}

// Returns the last micro-batch's loss.
static double queue_step(trial *self, int step) {
  module *computer = self->model.modules[0];
  module_pass pass = pipeline_pass(&self->model, 0, 0, MODULE_TRAIN);
  pass.weights[0] = self->weights.array;
  pass.gradients[0] = self->gradients[step].array;
  pass.defers_loss = true;
  pass.watcher = (module_watcher){ignore_work, .context = &(outlet){self, &self->gradients[step]}};
  for (int i = 0; i < MICRO_BATCHES; i++) {
    assert_ok(computer->table->forward(computer, &pass, &error));
    if (i == 0) drain_begin(self->drain);
    if (i == MICRO_BATCHES - 1) pass.watcher.note_gradients = release;
    assert_ok(computer->table->backward(computer, &pass, &error));
    assert_ok(computer->table->collect_loss(computer, &pass, &error));
  }
  drain_end(self->drain, &self->gradients[step], &(bool){true}, 1, self->arrived[step]);
  return pass.loss;
}

typedef struct reference {
  pipeline model;
  double loss;
} reference;

static void open_reference(reference *self, const model_config *config) {
  model_stage shape = shape_on(NULL, false);
  assert_ok((shape.device = cpu_open(DTYPE_FP32, 1, &error)));
  pipeline_open(&self->model, config, &shape);
  for (int i = 0; i < MICRO_BATCHES; i++) self->loss = pipeline_run(&self->model, MODULE_TRAIN);
}

static void close_reference(reference *self) {
  pipeline_close(&self->model);
  self->model.shape.device->table->destroy(self->model.shape.device);
}

static bool has_same_bits(trial *self, const reference *wanted) {
  bool is_same = true;
  for (int step = 0; step < STEPS; step++) is_same &= queue_step(self, step) == wanted->loss;
  for (int step = 0; step < STEPS; step++) {
    assert_ok(self->gpu->table->streams->wait(self->gpu, self->arrived[step], &error));
    is_same &= !memcmp(self->gradients[step].host, wanted->model.gradients[0], self->weights.size);
  }
  assert_ok(self->gpu->table->finish(self->gpu, &error));
  return is_same;
}

static void overlap_changes_no_bit(void **state) {
  (void)state;
  for (sample_kind kind = 0; kind < SAMPLE_COUNT; kind++) {
    reference wanted;
    open_reference(&wanted, pipeline_sample(kind));
    for (int choice = 0; choice < 2 * ORDERS; choice++) {
      trial each;
      open_trial(&each, pipeline_sample(kind), choice >= ORDERS, choice % ORDERS);
      assert_true(has_same_bits(&each, &wanted));
      close_trial(&each);
    }
    close_reference(&wanted);
  }
}

static const model_config deep = {.layers = 7,
                                  .width = 8,
                                  .heads = 2,
                                  .context = 9,
                                  .vocabulary = 11,
                                  .hidden = 8,
                                  .norm_epsilon = 1e-5,
                                  .tied = true};

// How many pairs of a stream and an event there are, such that some order goes wrong if the one
// does not wait for the other.
static int count_needed_waits(bool streams, const reference *wanted) {
  int needed = 0;
  for (size_t pair = 0;; pair++) {
    bool is_right = true;
    for (int order = 0; is_right && order < ORDERS; order++) {
      trial each;
      open_trial(&each, &deep, streams, order);
      device_event *event = remote_event(each.gpu, pair / STREAM_COUNT);
      remote_habits_of(each.gpu)->ignored_event = event;
      remote_habits_of(each.gpu)->ignoring_stream = (device_stream)(pair % STREAM_COUNT);
      is_right = !event || has_same_bits(&each, wanted);
      close_trial(&each);
      if (!event) return needed;
    }
    needed += !is_right;
  }
}

static void a_wait_that_is_left_out_shows(void **state) {
  (void)state;
  reference wanted;
  open_reference(&wanted, &deep);
  // Gradients leave after compute, which goes on after they are cleared.
  assert_int_equal(count_needed_waits(false, &wanted), 2);
  // In each of four berths, weights arrive after compute, and gradients leave after compute and
  // arrive after they have left. Compute comes after what arrives. The first of these follows from
  // the rest in the berth of the model's ends, with so many layers between them.
  assert_int_equal(count_needed_waits(true, &wanted), 4 * 3 + 1 - 1);
  close_reference(&wanted);
}

static void a_layer_leaves_before_the_next_is_queued(void **state) {
  (void)state;
  trial each;
  open_trial(&each, &deep, false, 0);
  queue_step(&each, 0);
  const remote_counts *counts = remote_counts_of(each.gpu);
  assert_int_equal(counts->transferred_bytes, each.weights.size);
  assert_int_equal(counts->gaps_with_transfers, deep.layers + 2);
  close_trial(&each);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(overlap_changes_no_bit),
                                     cmocka_unit_test(a_wait_that_is_left_out_shows),
                                     cmocka_unit_test(a_layer_leaves_before_the_next_is_queued)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
