#include "services/base/safetensors.h"

#include <stdlib.h>
#include <unistd.h>

#include "services/base/files.h"
#include "services/base/memory.h"
#include "tests/support/check.h"

// JSON is written here with single quotes.
static void put_text(char *target, const char *text) {
  for (size_t i = 0; text[i]; i++) target[i] = (char)(text[i] == '\'' ? '"' : text[i]);
}

// A file with this header, and then the bytes 0, 1, 2, ...
static const char *make_file(const char *header, size_t data_size) {
  char bytes[1024];
  uint64_t length = strlen(header);
  memcpy(bytes, &length, 8);
  put_text(bytes + 8, header);
  for (size_t i = 0; i < data_size; i++) bytes[8 + length + i] = (char)i;
  const char *path = check_scratch_path("made.safetensors");
  assert_ok(files_replace(path, bytes, 8 + length + data_size, &error));
  return path;
}

static bool opens(const char *path, status *error) {
  safetensors files;
  if (!safetensors_open(&files, path, error)) return false;
  safetensors_close(&files);
  return true;
}

static void tensors_come_in_the_order_of_their_bytes(void **state) {
  (void)state;
  const char *header =
      "{'w':{'dtype':'F32','shape':[1,2],'data_offsets':[3,11]},'__metadata__':{'a':'bc'},"
      "'half':{'dtype':'BF16','shape':[],'data_offsets':[11,13]},"
      "'none':{'dtype':'F16','shape':[0],'data_offsets':[3,3]},"
      "'mask':{'dtype':'BOOL','shape':[3],'data_offsets':[0,3]}}";
  safetensors files;
  assert_ok(safetensors_open(&files, make_file(header, 13), &error));
  const layout_tensor *tensors = files.tensors.tensors;
  const char *const names[] = {"mask", "none", "w", "half"};
  const dtype types[] = {DTYPE_COUNT, DTYPE_FP16, DTYPE_FP32, DTYPE_BF16};
  assert_int_equal(files.tensors.count, 4);
  for (size_t i = 0; i < 4; i++) {
    assert_string_equal(tensors[i].name, names[i]);
    assert_int_equal(files.entries[i].type, types[i]);
  }
  dtype type;
  const void *values;
  assert_true((uintptr_t)files.entries[2].bytes % 4);
  assert_ok((values = safetensors_values(&files, &tensors[2], &type, &error)));
  assert_true(type == DTYPE_FP32 && (uintptr_t)values % 4 == 0);
  assert_memory_equal(values, "\3\4\5\6\7\10\11\12", 8);
  assert_refused(STATUS_UNSUPPORTED, "'mask' is BOOL",
                 safetensors_values(&files, &tensors[0], &type, &error));
  safetensors_close(&files);
}

#define TENSOR(name, type, shape, offsets) \
  "'" name "':{'dtype':'" type "','shape':" shape ",'data_offsets':" offsets "}"
#define FIRST TENSOR("a", "F32", "[1]", "[0,4]")

static void malformed_headers_are_refused(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"[]", "not a JSON object"},
      {"{" FIRST, "invalid JSON"},
      {"{" FIRST "," FIRST "}", "duplicate"},
      {"{'a':1}", "tensor 'a': it needs a dtype"},
      {"{" TENSOR("a", "F32", "[2]", "[0,4,8]") "}", "two data_offsets"},
      {"{" TENSOR("a", "F33", "[2]", "[0,8]") "}", "'F33' is unknown"},
      {"{" TENSOR("a", "F32", "[2.5]", "[0,8]") "}", "whole numbers"},
      {"{" TENSOR("a", "F32", "[-2,-1]", "[0,8]") "}", "negative"},
      {"{" TENSOR("a", "F32", "[4611686018427387906]", "[0,8]") "}", "2^42"},
      {"{" TENSOR("a", "F32", "[1,1,1,1,1,1,1,1,2]", "[0,8]") "}", "9 dimensions"},
      {"{" TENSOR("a", "F32", "[3]", "[0,8]") "}", "F32 [3], which is not"},
      {"{" TENSOR("a", "F32", "[3]", "[0,12]") "}", "cut short in tensor 'a'"},
      {"{" TENSOR("a", "F32", "[2]", "[-8,0]") "}", "starts at byte -8"},
      {"{" FIRST "," TENSOR("b", "F32", "[1]", "[2,6]") "}", "'b' starts at byte 2"},
      {"{" FIRST "," TENSOR("b", "F16", "[1]", "[6,8]") "}", "'b' starts at byte 6"},
      {"{" FIRST "}", "4 bytes follow"},
  };
  for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
    assert_refused(STATUS_INVALID, cases[i][1], opens(make_file(cases[i][0], 8), &error));
  }
}

static void other_files_are_refused(void **state) {
  (void)state;
  const char *path = make_file("{" FIRST "}", 4);
  assert_ok(opens(path, &error));
  for (off_t size = 8 + (off_t)strlen("{" FIRST "}") + 3; size >= 0; size--) {
    assert_int_equal(truncate(path, size), 0);
    assert_refused(STATUS_INVALID, "cut short", opens(path, &error));
  }
  const char pointer[] = "version https://git-lfs.github.com/spec/v1\n";
  assert_ok(files_replace(path, pointer, strlen(pointer), &error));
  assert_refused(STATUS_INVALID, "Git LFS", opens(path, &error));
  assert_refused(STATUS_NOT_FOUND, "has neither", opens(check_scratch_path(""), &error));
}

static const char letters[] = "abcdefghijklmnopqrstuvwxyz012345";

// `context` names a tensor on which to fail.
static bool serve_letters(void *context, const layout_tensor *tensor, const void **values,
                          status *error) {
  *values = letters + 2 * tensor->offset;
  return strcmp(tensor->name, context) != 0 || status_fail(error, STATUS_UNAVAILABLE, "gone");
}

// Four bf16 tensors, of 4, 2, 20 and 6 bytes.
static bool write_letters(const char *folder, uint64_t shard_bytes, const char *failing,
                          status *error) {
  layout tensors = {0};
  safetensors_content content = {&tensors, DTYPE_BF16, serve_letters, (void *)failing};
  bool ok = layout_add(&tensors, "z", (tensor_shape){1, {2}}, error) &&
            layout_add(&tensors, "y", (tensor_shape){0}, error) &&
            layout_add(&tensors, "x", (tensor_shape){2, {2, 5}}, error) &&
            layout_add(&tensors, "w", (tensor_shape){1, {3}}, error) &&
            safetensors_write_folder(folder, &content, shard_bytes, error);
  layout_clear(&tensors);
  return ok;
}

static void a_file_has_the_bytes_that_the_format_prescribes(void **state) {
  (void)state;
  layout tensors = {0};
  assert_ok(layout_add(&tensors, "w", (tensor_shape){2, {1, 2}}, &error));
  safetensors_content content = {&tensors, DTYPE_FP16, serve_letters, ""};
  const char *path = check_scratch_path("w.safetensors");
  assert_ok(safetensors_write_file(path, &content, &error));
  assert_refused(STATUS_EXISTS, path, safetensors_write_file(path, &content, &error));
  char expected[8 + 88 + 4] = {88};
  put_text(expected + 8,
           "{'__metadata__':{'format':'pt'}," TENSOR("w", "F16", "[1,2]", "[0,4]") "} abcd");
  buffer *written;
  assert_ok((written = files_map(path, &error)));
  assert_int_equal(written->size, sizeof expected);
  assert_memory_equal(written->data, expected, sizeof expected);
  buffer_release(written);
  assert_ok(layout_add(&tensors, "__metadata__", (tensor_shape){0}, &error));
  assert_refused(STATUS_INVALID, "__metadata__",
                 safetensors_write_file(check_scratch_path("file"), &content, &error));
  layout_clear(&tensors);
}

static void folders_come_back_whatever_the_shard_size(void **state) {
  (void)state;
  const uint64_t limits[] = {32, 31, 6, 1};
  const char *const last_files[] = {"model.safetensors", "model-00002-of-00002.safetensors",
                                    "model-00003-of-00003.safetensors",
                                    "model-00004-of-00004.safetensors"};
  for (size_t i = 0; i < ARRAY_LENGTH(limits); i++) {
    const char *folder = check_scratch_path("new/model");
    assert_ok(write_letters(folder, limits[i], "", &error));
    assert_true(safetensors_folder_has(folder, last_files[i]));
    assert_refused(STATUS_EXISTS, "already holds", write_letters(folder, 10, "", &error));
    safetensors files;
    assert_ok(safetensors_open(&files, folder, &error));
    assert_true(files.tensors.count == 4 && files.tensors.elements == 16);
    for (size_t j = 0; j < 4; j++) {
      assert_int_equal(files.tensors.tensors[j].name[0], 'z' - j);
      assert_int_equal(files.entries[j].type, DTYPE_BF16);
      assert_memory_equal(files.entries[j].bytes, letters + 2 * files.tensors.tensors[j].offset,
                          files.entries[j].size);
    }
    safetensors_close(&files);
  }
}

static void a_failed_write_leaves_no_file(void **state) {
  (void)state;
  const char *folder = check_scratch_path("model");
  assert_refused(STATUS_UNAVAILABLE, "gone", write_letters(folder, 6, "w", &error));
  assert_int_equal(rmdir(folder), 0);
}

static void refuse_index(const char *folder, json_t *map, status_code code, const char *message) {
  assert_ok(safetensors_save_json(folder, "model.safetensors.index.json",
                                  json_pack("{s:o}", "weight_map", map), &error));
  assert_refused(code, message, opens(folder, &error));
}

static void an_index_must_match_its_folder(void **state) {
  (void)state;
  const char *folder = check_scratch_path("model");
  assert_ok(write_letters(folder, 31, "", &error));
  refuse_index(folder, json_pack("{s:s}", "w", "../model/model-00002-of-00002.safetensors"),
               STATUS_INVALID, "no folder in it");
  refuse_index(folder, json_pack("{s:s}", "a", make_file("{" FIRST "}", 4)), STATUS_INVALID,
               "no folder in it");
  refuse_index(folder, json_pack("{s:s}", "w", ".."), STATUS_INVALID, "not a regular file");
  refuse_index(folder, json_pack("{s:i}", "w", 2), STATUS_INVALID, "a file name");
  refuse_index(folder, json_pack("{s:s}", "w", "lost"), STATUS_NOT_FOUND, "model/lost");
  refuse_index(folder, json_pack("{s:s}", "w", "model-00001-of-00002.safetensors"), STATUS_INVALID,
               "lacks tensor 'w'");
  refuse_index(folder, json_null(), STATUS_INVALID, "no weight_map");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(tensors_come_in_the_order_of_their_bytes),
      cmocka_unit_test(malformed_headers_are_refused),
      cmocka_unit_test(other_files_are_refused),
      cmocka_unit_test(a_file_has_the_bytes_that_the_format_prescribes),
      cmocka_unit_test(folders_come_back_whatever_the_shard_size),
      cmocka_unit_test(a_failed_write_leaves_no_file),
      cmocka_unit_test(an_index_must_match_its_folder),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
