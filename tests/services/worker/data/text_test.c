#include "services/worker/data/dataset.h"

#include "services/base/files.h"
#include "services/base/memory.h"
#include "tests/support/check.h"

enum { SEQUENCES = 3, LENGTH = 4, TOKENS = SEQUENCES * LENGTH };

// Each byte is its own position, so a token tells where it is from.
static dataset *open_counting(size_t size, uint64_t seed, status *error) {
  uint8_t bytes[256];
  for (size_t i = 0; i < size; i++) bytes[i] = (uint8_t)i;
  const char *path = check_scratch_path("text");
  if (!files_replace(path, bytes, size, error)) return NULL;
  return dataset_open(&(dataset_options){path, .held_out = 0.1, .sequences = SEQUENCES,
                                         .length = LENGTH, .seed = seed},
                      error);
}

static void training_covers_nine_tenths_and_no_more(void **state) {
  (void)state;
  dataset *counting;
  assert_ok(counting = open_counting(256, 7, &error));
  int starts[256] = {0};
  for (int number = 0; number < 2000; number++) {
    int32_t tokens[TOKENS], targets[TOKENS];
    dataset_fill(counting, MODULE_TRAIN, (module_batch){0, number},
                 &(dataset_arrays){tokens, targets});
    for (int i = 0; i < TOKENS; i++) {
      assert_int_equal(tokens[i], tokens[i - i % LENGTH] + i % LENGTH);
      assert_int_equal(targets[i], tokens[i] + 1);
      if (i % LENGTH == 0) starts[tokens[i]]++;
    }
  }
  for (int start = 0; start < 256; start++) {
    assert_int_equal(starts[start] > 0, start + LENGTH < 256 - 25);
  }
  dataset_close(counting);
}

static void starts_are_splitmix64_of_the_seed(void **state) {
  (void)state;
  // The generator's first outputs for the seed 1234567.
  static const uint64_t outputs[] = {6457827717110365317U, 3203168211198807973U,
                                     9817491932198370423U, 4593380528125082431U};
  dataset *counting;
  assert_ok(counting = open_counting(256, 1234567, &error));
  for (size_t sequence = 0; sequence < 4; sequence++) {
    int32_t tokens[TOKENS], targets[TOKENS];
    module_batch batch = {0, (int64_t)sequence / SEQUENCES};
    dataset_fill(counting, MODULE_TRAIN, batch, &(dataset_arrays){tokens, targets});
    assert_int_equal(tokens[sequence % SEQUENCES * LENGTH], outputs[sequence] % (231 - LENGTH));
  }
  dataset_close(counting);
}

static void check_tiling(size_t size) {
  dataset *counting;
  assert_ok(counting = open_counting(size, 0, &error));
  size_t next = size - size / 10 + 1;
  for (int64_t number = 0; number < counting->held_out_batches; number++) {
    int32_t tokens[TOKENS], targets[TOKENS];
    dataset_fill(counting, MODULE_EVALUATE, (module_batch){0, number},
                 &(dataset_arrays){tokens, targets});
    int real = (int)MINIMUM(size - next, TOKENS);
    assert_true(real > 0);
    for (int i = 0; i < TOKENS; i++) {
      assert_int_equal(tokens[i], i < real ? (int)next - 1 : 0);
      assert_int_equal(targets[i], i < real ? (int)next++ : -1);
    }
  }
  assert_int_equal(next, size);
  dataset_close(counting);
}

static void held_out_batches_tile_the_last_tenth(void **state) {
  (void)state;
  for (size_t size = 50; size <= 256; size += 9) check_tiling(size);
}

static void a_validation_file_leaves_all_the_text_for_training(void **state) {
  (void)state;
  dataset_options options = {check_scratch_path("text"), check_scratch_path("other"), 0.5,
                             .sequences = 1, .length = LENGTH};
  assert_ok(files_replace(options.path, "abcde", 5, &error));
  assert_ok(files_replace(options.validation, "uvwxyz", 6, &error));
  dataset *data;
  assert_ok(data = dataset_open(&options, &error));
  int32_t tokens[LENGTH], targets[LENGTH];
  dataset_arrays arrays = {tokens, targets};
  dataset_fill(data, MODULE_TRAIN, (module_batch){0}, &arrays);
  assert_int_equal(targets[LENGTH - 1], 'e');
  assert_int_equal(data->held_out_batches, 2);
  dataset_fill(data, MODULE_EVALUATE, (module_batch){0, 1}, &arrays);
  assert_int_equal(targets[1], -1);
  assert_int_equal(targets[0], 'z');
  dataset_close(data);
}

static void the_checksum_follows_the_content(void **state) {
  (void)state;
  dataset *texts[3];
  for (int i = 0; i < 3; i++) assert_ok(texts[i] = open_counting(100 + i / 2, i, &error));
  assert_true(texts[0]->checksum == texts[1]->checksum);
  assert_true(texts[0]->checksum != texts[2]->checksum);
  for (int i = 0; i < 3; i++) dataset_close(texts[i]);
}

static void unusable_files_are_refused(void **state) {
  (void)state;
  assert_refused(STATUS_INVALID, "it has 49 bytes and needs 50", open_counting(49, 0, &error));
  assert_refused(STATUS_INVALID, "too short", open_counting(0, 0, &error));
  dataset_options options = {check_scratch_path("absent"), .sequences = 1, .length = LENGTH};
  assert_refused(STATUS_NOT_FOUND, "absent", dataset_open(&options, &error));
  options.path = check_scratch_path("");
  assert_refused(STATUS_INVALID, "not a regular file", dataset_open(&options, &error));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(training_covers_nine_tenths_and_no_more),
      cmocka_unit_test(starts_are_splitmix64_of_the_seed),
      cmocka_unit_test(held_out_batches_tile_the_last_tenth),
      cmocka_unit_test(a_validation_file_leaves_all_the_text_for_training),
      cmocka_unit_test(the_checksum_follows_the_content),
      cmocka_unit_test(unusable_files_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
