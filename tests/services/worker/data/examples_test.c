#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "services/base/memory.h"
#include "services/worker/data/dataset.h"
#include "services/worker/data/shuffle.h"
#include "tests/support/check.h"

enum { SEQUENCES = 3, LENGTH = 16, PLACES = SEQUENCES * LENGTH, MOST_WORDS = 4096 };

// Each token is its own position in the file, so it tells where it is from.
typedef struct sample {
  uint32_t words[MOST_WORDS];
  size_t count, sent;
} sample;

static void add_example(sample *self, size_t prompt, size_t answer) {
  for (size_t i = 0; i < prompt + answer; i++, self->count++) {
    uint32_t flags = (i ? 0 : TOKEN_FIRST) | (i < prompt ? TOKEN_NO_LOSS : 0);
    self->words[self->count] = (uint32_t)self->count | flags;
  }
}

static bool give_words(void *context, uint32_t *words, size_t room, size_t *count, status *error) {
  (void)error;
  sample *self = context;
  *count = MINIMUM(MINIMUM(room, 100), self->count - self->sent);
  memcpy(words, self->words + self->sent, *count * sizeof *words);
  self->sent += *count;
  return true;
}

// A folder with no tokenizer has the fingerprint 0.
static dataset_options save(sample *self, uint64_t fingerprint) {
  const char *path = check_scratch_path("tokens");
  self->sent = 0;
  assert_ok(
      token_file_write(path, &(token_origin){fingerprint, "{{ x }}"}, give_words, self, &error));
  return (dataset_options){
      .path = path,
      .held_out = 0.1,
      .pack = true,
      .prepare = {.model_folder = check_scratch_path(""), .vocabulary = MOST_WORDS},
      .sequences = SEQUENCES,
      .length = LENGTH};
}

// Counts how often each word is a target, and returns a hash of their order.
static uint64_t visit(const dataset *data, const sample *source, module_mode mode, int64_t epoch,
                      int *seen) {
  uint64_t order = 0;
  int64_t batches = mode == MODULE_TRAIN ? data->epoch_batches : data->held_out_batches;
  for (int64_t index = 0; index < batches; index++) {
    int32_t tokens[PLACES], targets[PLACES], positions[PLACES];
    dataset_arrays arrays = {tokens, targets, positions};
    dataset_fill(data, mode, (module_batch){epoch, index}, &arrays);
    uint64_t before = order;
    for (int i = 0; i < PLACES; i++) {
      if (i % LENGTH == 0) {
        assert_int_equal(positions[i], 0);
      } else if (positions[i]) {
        assert_int_equal(positions[i], positions[i - 1] + 1);
        assert_int_equal(tokens[i], tokens[i - 1] + 1);
        assert_false(source->words[tokens[i]] & TOKEN_FIRST);
      }
      if (targets[i] < 0) continue;
      assert_int_equal(targets[i], tokens[i] + 1);
      seen[targets[i]]++;
      order = random_bits(order, (uint64_t)targets[i]);
    }
    assert_true(order != before);
  }
  return order;
}

static void every_target_comes_once_an_epoch_or_is_held_out(void **state) {
  (void)state;
  sample source = {0};
  size_t boundary = 0;
  for (uint64_t i = 0; i < 200; i++) {
    if (i == 180) boundary = source.count;
    size_t size = 1 + random_bits(1, i) % 8;
    add_example(&source, i % 4 ? 1 + random_bits(2, i) % 9 : 0, i % 4 ? size : 5 * size);
  }
  dataset_options options = save(&source, 0);
  uint64_t orders[2][2];
  for (int seed = 0; seed < 2; seed++) {
    options.seed = (uint64_t)seed;
    dataset *data;
    assert_ok(data = dataset_open(&options, &error));
    assert_true(data->epoch_batches * PLACES < (int64_t)boundary);
    int trained[MOST_WORDS] = {0}, held[MOST_WORDS] = {0};
    for (int epoch = 0; epoch < 2; epoch++) {
      orders[seed][epoch] = visit(data, &source, MODULE_TRAIN, epoch, trained);
    }
    assert_true(visit(data, &source, MODULE_TRAIN, 0, trained) == orders[seed][0]);
    visit(data, &source, MODULE_EVALUATE, 0, held);
    for (size_t i = 0; i < source.count; i++) {
      int is_target = !(source.words[i] & (TOKEN_FIRST | TOKEN_NO_LOSS));
      assert_int_equal(trained[i], i < boundary ? 3 * is_target : 0);
      assert_int_equal(held[i], i < boundary ? 0 : is_target);
    }
    dataset_close(data);
  }
  assert_true(orders[0][0] != orders[0][1] && orders[0][0] != orders[1][0]);
  assert_true(orders[0][1] != orders[1][0]);
}

// Counts each target, and returns a hash of their order.
static uint64_t visit_buckets(const dataset *data, int64_t budget, int64_t epoch, int *seen) {
  uint64_t order = 0;
  for (int64_t index = 0; index < data->epoch_batches; index++) {
    int32_t tokens[PLACES], targets[PLACES];
    dataset_batch batch = dataset_fill(data, MODULE_TRAIN, (module_batch){epoch, index},
                                       &(dataset_arrays){tokens, targets});
    assert_true(batch.sequences * batch.length <= budget && batch.length <= LENGTH);
    for (int64_t i = 0; i < batch.sequences * batch.length; i++) {
      if (targets[i] < 0) continue;
      assert_int_equal(targets[i], tokens[i] + 1);
      seen[targets[i]]++;
      order = random_bits(order, (uint64_t)targets[i]);
    }
  }
  return order;
}

static void buckets_have_every_target_once_an_epoch_within_their_budget(void **state) {
  (void)state;
  sample source = {0};
  for (uint64_t i = 0; i < 200; i++) add_example(&source, i % 2, 2 + random_bits(1, i) % 14);
  dataset_options options = save(&source, 0);
  options.pack = false;
  options.held_out = 0;
  options.bucketing = (bucket_rule){PLACES - 3, 4, 1000};
  dataset *data;
  assert_ok(data = dataset_open(&options, &error));
  int seen[MOST_WORDS] = {0};
  uint64_t first_order = visit_buckets(data, options.bucketing.tokens, 0, seen);
  assert_true(visit_buckets(data, options.bucketing.tokens, 1, seen) != first_order);
  for (size_t i = 0; i < source.count; i++)
    assert_int_equal(seen[i], source.words[i] & (TOKEN_FIRST | TOKEN_NO_LOSS) ? 0 : 2);
  dataset_close(data);
}

static void a_long_conversation_is_cut_short_or_left_out(void **state) {
  (void)state;
  sample source = {0};
  add_example(&source, LENGTH, 5);
  add_example(&source, LENGTH + 1, 5);
  dataset_options options = save(&source, 0);
  options.held_out = 0;
  dataset *data;
  assert_ok(data = dataset_open(&options, &error));
  int seen[MOST_WORDS] = {0};
  visit(data, &source, MODULE_TRAIN, 0, seen);
  for (size_t i = 0; i < source.count; i++) assert_int_equal(seen[i], i == LENGTH);
  assert_int_equal(data->held_out_batches, 0);
  dataset_close(data);
  options.length = LENGTH - 1;
  assert_refused(STATUS_INVALID, "the longest needs 21", dataset_open(&options, &error));
}

static void one_document_is_divided_by_its_tokens(void **state) {
  (void)state;
  sample source = {0};
  add_example(&source, 0, 1000);
  dataset_options options = save(&source, 0);
  dataset *data;
  assert_ok(data = dataset_open(&options, &error));
  int held[MOST_WORDS] = {0};
  visit(data, &source, MODULE_EVALUATE, 0, held);
  for (size_t i = 0; i < source.count; i++) assert_int_equal(held[i], i > 900);
  dataset_close(data);
}

static void the_length_suits_the_longest_conversation(void **state) {
  (void)state;
  static const int64_t cases[][3] = {
      {20, 8192, 128}, {300, 8192, 320}, {300, 200, 200}, {3000, 8192, 2048}};
  for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
    sample source = {0};
    add_example(&source, 5, (size_t)cases[i][0]);
    add_example(&source, 5, 5);
    dataset_options options = save(&source, 0);
    options.length = cases[i][1];
    options.may_shorten = true;
    dataset *data;
    assert_ok(data = dataset_open(&options, &error));
    assert_int_equal(data->length, cases[i][2]);
    dataset_close(data);
  }
}

static void any_changed_byte_is_refused(void **state) {
  (void)state;
  sample source = {0};
  add_example(&source, 2, 3);
  add_example(&source, 0, 4);
  const char *path = save(&source, 7).path;
  token_model model = {7, 9};
  token_file tokens;
  int file = open(path, O_RDWR);
  uint8_t byte;
  off_t size = 0;
  for (; pread(file, &byte, 1, size) == 1; size++) {
    assert_int_equal(pwrite(file, &(uint8_t){byte ^ 1}, 1, size), 1);
    assert_false(token_file_open(&tokens, path, &model, &(status){0}));
    assert_int_equal(pwrite(file, &byte, 1, size), 1);
  }
  assert_ok(token_file_open(&tokens, path, &model, &error));
  assert_string_equal(tokens.chat_template, "{{ x }}");
  token_file_close(&tokens);
  assert_refused(STATUS_INVALID, "another tokenizer",
                 token_file_open(&tokens, path, &(token_model){8, 9}, &error));
  assert_refused(STATUS_INVALID, "has the token 8",
                 token_file_open(&tokens, path, &(token_model){7, 8}, &error));
  while (size--) {
    assert_int_equal(ftruncate(file, size), 0);
    assert_refused(STATUS_DAMAGED, "damaged", token_file_open(&tokens, path, &model, &error));
  }
  close(file);
}

static void shuffles_are_uniform_permutations(void **state) {
  (void)state;
  for (int64_t count = 1; count < 300; count++) {
    bool seen[300] = {0};
    for (int64_t i = 0; i < count; i++) seen[shuffle_at((uint64_t)count, count, i)] = true;
    for (int64_t i = 0; i < count; i++) assert_true(seen[i]);
  }
  int pairs[5][5] = {0};
  for (uint64_t epoch = 0; epoch < 20000; epoch++) {
    uint64_t key = random_bits(0, epoch);
    pairs[shuffle_at(key, 5, 0)][shuffle_at(key, 5, 1)]++;
  }
  for (int i = 0; i < 25; i++) assert_true(i / 5 == i % 5 || abs(pairs[i / 5][i % 5] - 1000) < 130);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_target_comes_once_an_epoch_or_is_held_out),
      cmocka_unit_test(buckets_have_every_target_once_an_epoch_within_their_budget),
      cmocka_unit_test(a_long_conversation_is_cut_short_or_left_out),
      cmocka_unit_test(one_document_is_divided_by_its_tokens),
      cmocka_unit_test(the_length_suits_the_longest_conversation),
      cmocka_unit_test(any_changed_byte_is_refused),
      cmocka_unit_test(shuffles_are_uniform_permutations),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
