#include "services/worker/data/text.h"

#include "services/base/files.h"
#include "tests/support/check.h"

enum { SEQUENCES = 3, LENGTH = 4, TOKENS = SEQUENCES * LENGTH };

// Each byte is its own position, so a token tells where it is from.
static text *open_counting(size_t size, uint64_t seed, status *error) {
  uint8_t bytes[256];
  for (size_t i = 0; i < size; i++) bytes[i] = (uint8_t)i;
  const char *path = check_scratch_path("text");
  if (!files_replace(path, bytes, size, error)) return NULL;
  return text_open(&(text_options){path, SEQUENCES, LENGTH, seed}, error);
}

static void training_covers_nine_tenths_and_no_more(void **state) {
  (void)state;
  text *counting;
  assert_ok(counting = open_counting(256, 7, &error));
  int starts[256] = {0};
  for (int number = 0; number < 2000; number++) {
    int32_t tokens[TOKENS], targets[TOKENS];
    text_training_batch(counting, number, tokens, NULL);
    text_training_batch(counting, number, NULL, targets);
    for (int i = 0; i < TOKENS; i++) {
      assert_int_equal(tokens[i], tokens[i - i % LENGTH] + i % LENGTH);
      assert_int_equal(targets[i], tokens[i] + 1);
      if (i % LENGTH == 0) starts[tokens[i]]++;
    }
  }
  for (int start = 0; start < 256; start++) {
    assert_int_equal(starts[start] > 0, start + LENGTH < 256 - 25);
  }
  text_close(counting);
}

static void starts_are_splitmix64_of_the_seed(void **state) {
  (void)state;
  // The generator's first outputs for the seed 1234567.
  static const uint64_t outputs[] = {6457827717110365317U, 3203168211198807973U,
                                     9817491932198370423U, 4593380528125082431U};
  text *counting;
  assert_ok(counting = open_counting(256, 1234567, &error));
  for (size_t sequence = 0; sequence < 4; sequence++) {
    int32_t tokens[TOKENS];
    text_training_batch(counting, (int64_t)sequence / SEQUENCES, tokens, NULL);
    assert_int_equal(tokens[sequence % SEQUENCES * LENGTH], outputs[sequence] % (231 - LENGTH));
  }
  text_close(counting);
}

static void check_tiling(size_t size) {
  text *counting;
  assert_ok(counting = open_counting(size, 0, &error));
  size_t next = size - size / 10 + 1;
  for (int64_t number = 0; number < text_held_out_batches(counting); number++) {
    int32_t tokens[TOKENS], targets[TOKENS];
    int64_t real = text_held_out_batch(counting, number, tokens, targets);
    assert_true(real > 0);
    for (int i = 0; i < TOKENS; i++) {
      assert_int_equal(tokens[i], i < real ? (int)next - 1 : 0);
      assert_int_equal(targets[i], i < real ? (int)next++ : -1);
    }
  }
  assert_int_equal(next, size);
  text_close(counting);
}

static void held_out_batches_tile_the_last_tenth(void **state) {
  (void)state;
  for (size_t size = 50; size <= 256; size += 9) check_tiling(size);
}

static void the_checksum_follows_the_content(void **state) {
  (void)state;
  text *texts[3];
  for (int i = 0; i < 3; i++) assert_ok(texts[i] = open_counting(100 + i / 2, i, &error));
  assert_true(text_checksum(texts[0]) == text_checksum(texts[1]));
  assert_true(text_checksum(texts[0]) != text_checksum(texts[2]));
  for (int i = 0; i < 3; i++) text_close(texts[i]);
}

static void unusable_files_are_refused(void **state) {
  (void)state;
  assert_refused(STATUS_INVALID, "it has 49 bytes and needs 50", open_counting(49, 0, &error));
  assert_refused(STATUS_INVALID, "too short", open_counting(0, 0, &error));
  text_options options = {check_scratch_path("absent"), SEQUENCES, LENGTH};
  assert_refused(STATUS_NOT_FOUND, "absent", text_open(&options, &error));
  options.path = check_scratch_path("");
  assert_refused(STATUS_INVALID, "not a regular file", text_open(&options, &error));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(training_covers_nine_tenths_and_no_more),
      cmocka_unit_test(starts_are_splitmix64_of_the_seed),
      cmocka_unit_test(held_out_batches_tile_the_last_tenth),
      cmocka_unit_test(the_checksum_follows_the_content),
      cmocka_unit_test(unusable_files_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
