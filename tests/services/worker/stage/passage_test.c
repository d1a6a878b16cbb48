#include "services/worker/stage/passage.h"

#include "kernels/cpu/cpu.h"
#include "tests/services/worker/models/pipeline.h"
#include "tests/support/check.h"

// The bytes that the first of two stages receives for a backward.
static size_t gradient_bytes(const model_config *config) {
  model_stage shape = {.stages = 2, .slots = 1, .sequences = 1, .length = 8};
  assert_ok((shape.device = cpu_open(DTYPE_FP32, 1, &error)));
  pipeline model;
  pipeline_open(&model, config, &shape);
  pipeline_run(&model, MODULE_EVALUATE);
  module *last = model.modules[1];

  crew threads = {0};
  links *ends[2];
  char *addresses[2];
  for (int stage = 0; stage < 2; stage++) {
    assert_ok((ends[stage] = links_open(&threads, "127.0.0.1", NULL, stage, 2, NULL, 0, &error)));
    addresses[stage] = (char *)links_address(ends[stage]);
    link_side side = stage ? LINK_PREVIOUS : LINK_NEXT;
    assert_ok(links_provide(ends[stage], side, NULL, last->input_bytes, 1, &error));
  }
  for (int stage = 0; stage < 2; stage++)
    assert_ok(links_connect(ends[stage], 1, addresses, &error));

  passage way = {.module = last, .links = ends[1], .is_last = true};
  assert_ok((way.trail = trail_create(&threads, NULL, &error)));
  flight current = {.pass = pipeline_pass(&model, 1, 0, MODULE_TRAIN)};
  parcel *received;
  assert_ok(passage_forward(&way, &current, &error));
  assert_ok(passage_backward(&way, &current, NULL, &error));
  passage_reply(&way, &current, (parcel_label){.number = 7});
  assert_ok((received = links_receive(ends[0], LINK_NEXT, 7, &error)));
  size_t bytes = received->tensor.size;

  crew_fail(&threads, &(status){.code = STATUS_CANCELLED});
  for (int stage = 0; stage < 2; stage++) links_destroy(ends[stage]);
  trail_destroy(way.trail);
  pipeline_close(&model);
  shape.device->table->destroy(shape.device);
  return bytes;
}

static void a_frozen_stage_is_sent_no_gradient(void **state) {
  (void)state;
  const model_config *trained = pipeline_sample(SAMPLE_LLAMA);
  assert_int_equal(gradient_bytes(trained), 8 * trained->width * sizeof(float));
  assert_int_equal(gradient_bytes(pipeline_sample(SAMPLE_LLAMA_TOP)), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_frozen_stage_is_sent_no_gradient)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
