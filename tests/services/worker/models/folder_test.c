#include "services/worker/models/folder.h"

#include <stdlib.h>

#include "services/base/files.h"
#include "services/base/keys.h"
#include "services/base/memory.h"
#include "services/base/safetensors.h"
#include "services/worker/models/folder_config.h"
#include "tests/support/check.h"

static const model_config small = {.layers = 3,
                                   .width = 8,
                                   .heads = 2,
                                   .context = 16,
                                   .vocabulary = 260,
                                   .hidden = 24,
                                   .norm_epsilon = 1e-6,
                                   .tied = true};

typedef struct origin {
  const model_config *config;
  model_partition partition;
  uint64_t seed;  // 0 fails on the last component
  size_t calls;
} origin;

static bool initialize(void *context, size_t component, float *values, status *error) {
  origin *self = context;
  self->calls++;
  const layout *tensors = &self->partition.components[component].tensors;
  for (size_t i = 0; i < tensors->count; i++) {
    model_initialize(self->config, self->seed, &tensors->tensors[i],
                     values + tensors->tensors[i].offset);
  }
  return self->seed || self->calls < self->partition.count ||
         status_fail(error, STATUS_UNAVAILABLE, "the service is gone");
}

static bool write_model(const char *folder, const model_config *config, uint64_t seed,
                        status *error) {
  origin source = {.config = config, .seed = seed};
  model_partition_create(config, 3, &source.partition);
  bool ok = folder_export(folder, &(folder_content){config, &source.partition, initialize, &source},
                          error);
  assert_true(!ok || source.calls == source.partition.count);
  model_partition_clear(&source.partition);
  return ok;
}

// It is read back as one stage, having been written as three.
static void assert_model(const char *folder, const model_config *config, uint64_t seed) {
  model_config read;
  assert_ok(folder_read_config(folder, &read, &error));
  assert_memory_equal(&read, config, offsetof(model_config, tied) + sizeof(bool));
  origin source = {.config = config, .seed = seed};
  model_partition_create(config, 1, &source.partition);
  const layout *tensors = &source.partition.components[0].tensors;
  float *expected = memory_new(float, 2 * (size_t)tensors->elements);
  float *found = expected + tensors->elements;
  assert_ok(initialize(&source, 0, expected, &error));
  assert_ok(model_first_weights(&read, tensors, DTYPE_FP32, found, &error));
  assert_memory_equal(found, expected, (size_t)tensors->elements * sizeof(float));
  free(expected);
  model_partition_clear(&source.partition);
}

static void a_model_is_read_back_and_never_overwritten(void **state) {
  (void)state;
  const char *folder = check_scratch_path("run/model/");
  model_config untied = small;
  untied.tied = false;
  assert_refused(STATUS_UNAVAILABLE, "service is gone", write_model(folder, &small, 0, &error));
  assert_ok(write_model(folder, &small, 1, &error));
  assert_refused(STATUS_EXISTS, "already has", write_model(folder, &untied, 2, &error));
  assert_model(folder, &small, 1);
  folder = check_scratch_path("untied");
  assert_ok(write_model(folder, &untied, 2, &error));
  assert_model(folder, &untied, 2);
}

static void a_tie_of_two_different_tables_is_refused(void **state) {
  (void)state;
  const char *folder = check_scratch_path("model");
  model_config untied = small;
  untied.tied = false;
  assert_ok(write_model(folder, &untied, 1, &error));
  json_t *file;
  assert_ok((file = safetensors_load_json(folder, "config.json", &error)));
  json_object_del(file, "tie_word_embeddings");
  assert_ok(safetensors_save_json(folder, "config.json", file, &error));
  model_config read;
  assert_ok(folder_read_config(folder, &read, &error));
  assert_refused(STATUS_INVALID, "set tie_word_embeddings to false",
                 model_first_weights(&read, &(layout){0}, DTYPE_FP32, NULL, &error));
}

// Reads a config.json that has only `changes`, which it takes over.
static bool read_config(json_t *changes, model_config *config, status *error) {
  const char *folder = check_scratch_path("");
  json_t *file = json_pack("{s:s, s:i}", "model_type", "gpt2", "unrelated", 1);
  json_object_update_new(file, changes);
  return safetensors_save_json(folder, "config.json", file, error) &&
         folder_read_config(folder, config, error);
}

static void absent_keys_mean_what_they_do_in_transformers(void **state) {
  (void)state;
  model_config read = {0};
  assert_ok(read_config(json_pack("{s:n}", "n_inner"), &read, &error));
  assert_true(read.layers == 12 && read.width == 768 && read.heads == 12 && read.context == 1024);
  assert_true(read.vocabulary == 50257 && read.hidden == 3072 && read.norm_epsilon == 1e-5);
  assert_true(read.tied && read.dropout == 0.1);
  assert_ok(read_config(json_pack("{s:i, s:i, s:s}", "hidden_size", 24, "n_embd", 48,
                                  "activation_function", "gelu_pytorch_tanh"),
                        &read, &error));
  assert_true(read.width == 24 && read.hidden == 96);
  assert_ok(read_config(json_pack("{s:s}", "model_type", "mistral"), &read, &error));
  assert_true(read.window == 4096 && read.key_heads == 8 && read.hidden == 14336 && !read.tied);
  assert_ok(read_config(json_pack("{s:s, s:n}", "model_type", "mistral", "sliding_window"), &read,
                        &error));
  assert_true(read.window == 0 && read.rotary.base == 10000 && read.norm_epsilon == 1e-6);
  assert_ok(read_config(json_pack("{s:s}", "model_type", "qwen2"), &read, &error));
  assert_true(read.window == 0 && read.vocabulary == 151936 && read.qkv_bias && !read.output_bias);
}

static void what_would_be_computed_differently_is_refused(void **state) {
  (void)state;
  static const char *const cases[][3] = {
      {"model_type", "\"gemma\"", "gemma"},
      {"model_type", "null", "model_type is missing"},
      {"activation_function", "\"gelu\"", "activation_function must be"},
      {"scale_attn_weights", "false", "scale_attn_weights is false"},
      {"scale_attn_by_inverse_layer_idx", "true", "scale_attn_by_inverse_layer_idx is true"},
      {"add_cross_attention", "true", "add_cross_attention is true"},
      {"vocab_size", "255", "vocab_size must be"},
      {"n_layer", "\"2\"", "n_layer must be"},
      {"n_head", "7", "heads"},
  };
  for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
    json_t *change =
        json_pack("{s:o}", cases[i][0], json_loads(cases[i][1], JSON_DECODE_ANY, NULL));
    assert_refused(STATUS_INVALID, cases[i][2], read_config(change, &(model_config){0}, &error));
  }
  static const char *const llama_cases[][3] = {
      {"hidden_act", "\"gelu\"", "hidden_act must be"},
      {"rope_scaling", "{\"type\": \"dynamic\", \"factor\": 2}", "dynamic"},
      {"rope_parameters", "{\"rope_type\": \"yarn\"}", "yarn"},
      {"rope_parameters", "{\"rope_type\": \"linear\"}", "needs a factor"},
      {"rope_scaling", "{\"rope_type\": \"llama3\", \"factor\": 8}", "low_freq_factor"},
      {"rope_parameters", "{\"full_attention\": {}}", "the same for all layers"},
      {"partial_rotary_factor", "0.5", "partial_rotary_factor"},
      {"layer_types", "[\"linear_attention\"]", "layer_types"},
      {"quantization_config", "{\"bits\": 4}", "quantization_config is set"},
      {"num_key_value_heads", "5", "key_heads"},
  };
  for (size_t i = 0; i < ARRAY_LENGTH(llama_cases); i++) {
    json_t *change = json_pack("{s:s, s:o}", "model_type", "llama", llama_cases[i][0],
                               json_loads(llama_cases[i][1], JSON_DECODE_ANY, NULL));
    assert_refused(STATUS_INVALID, llama_cases[i][2],
                   read_config(change, &(model_config){0}, &error));
  }
  assert_refused(STATUS_NOT_FOUND, "config.json",
                 folder_read_config(check_scratch_path("none"), &(model_config){0}, &error));
}

static void only_bytes_unchanged_count_as_no_tokenizer(void **state) {
  (void)state;
  const char *folder = check_scratch_path("model");
  assert_ok(write_model(folder, &small, 1, &error));
  json_t *written;
  assert_ok((written = safetensors_load_json(folder, "tokenizer.json", &error)));
  const json_t *vocabulary = keys_lookup(written, "model.vocab");
  assert_int_equal(json_integer_value(json_object_get(vocabulary, "Ġ")), ' ');
  assert_int_equal(json_integer_value(json_object_get(vocabulary, "Ń")), 0xad);
  assert_false(folder_has_tokenizer(folder));
  static const char *const cases[] = {
      "{\"model\": {\"vocab\": {\"Ġthe\": 256}}}",
      "{\"model\": {\"vocab\": {\"a\": 98, \"b\": 97}}}",
      "{\"added_tokens\": [{\"id\": 256}]}",
      "{\"normalizer\": {\"type\": \"Lowercase\"}}",
      "{\"pre_tokenizer\": {\"add_prefix_space\": true}}",
  };
  for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
    json_t *changed = json_deep_copy(written);
    json_t *change = json_loads(cases[i], 0, NULL);
    json_object_update_recursive(changed, change);
    json_decref(change);
    assert_ok(safetensors_save_json(folder, "tokenizer.json", changed, &error));
    assert_true(folder_has_tokenizer(folder));
  }
  char *path = memory_format("%s/tokenizer.json", folder);
  assert_ok(files_remove_tree(path, &error) && !folder_has_tokenizer(folder));
  assert_ok(safetensors_save_json(folder, "vocab.json", written, &error));
  assert_true(folder_has_tokenizer(folder));
  free(path);
}

static bool serve(void *context, const layout_tensor *tensor, const void **values, status *error) {
  (void)tensor, (void)error;
  *values = context;
  return true;
}

// Saves the 16-bit words 0x3c00 and 0xc000 under one name, and reads them under another.
static bool read_as(const char *saved, dtype type, const char *wanted, int64_t size, float *values,
                    status *error) {
  const char *folder = check_scratch_path("model");
  layout file = {0}, model = {0};
  safetensors_content content = {&file, type, serve, (uint16_t[]){0x3c00, 0xc000}};
  bool ok = layout_add(&file, saved, (tensor_shape){1, {2}}, error) &&
            layout_add(&model, wanted, (tensor_shape){1, {size}}, error) &&
            safetensors_write_folder(folder, &content, UINT64_MAX, error) &&
            model_first_weights(&(model_config){.tied = true, .path = folder}, &model, DTYPE_FP32,
                                values, error);
  layout_clear(&model);
  layout_clear(&file);
  return ok;
}

static void weights_are_found_by_name_and_widened(void **state) {
  (void)state;
  const char *table = "transformer.wte.weight";
  float values[3] = {0};
  assert_ok(read_as("wte.weight", DTYPE_FP16, table, 2, values, &error));
  assert_true(values[0] == 1 && values[1] == -2);
  assert_ok(read_as("lm_head.weight", DTYPE_BF16, table, 2, values, &error));
  assert_true(values[0] == 0x1p-7F && values[1] == -2);
  assert_refused(STATUS_INVALID, "has shape [2], where the config means [3]",
                 read_as(table, DTYPE_BF16, table, 3, values, &error));
  assert_refused(STATUS_INVALID, "'lm_head.weight' is missing",
                 read_as(table, DTYPE_BF16, "lm_head.weight", 2, values, &error));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_model_is_read_back_and_never_overwritten),
      cmocka_unit_test(a_tie_of_two_different_tables_is_refused),
      cmocka_unit_test(absent_keys_mean_what_they_do_in_transformers),
      cmocka_unit_test(what_would_be_computed_differently_is_refused),
      cmocka_unit_test(only_bytes_unchanged_count_as_no_tokenizer),
      cmocka_unit_test(weights_are_found_by_name_and_widened),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
