#include "services/base/layout.h"

#include "tests/support/check.h"

static void tensors_lie_end_to_end(void **state) {
  (void)state;
  layout set = {0};
  assert_null(layout_find(&set, "matrix"));
  assert_ok(layout_add(&set, "matrix", (tensor_shape){2, {1 << 20, 1 << 13}}, &error));
  assert_ok(layout_add(&set, "empty", (tensor_shape){2, {0, 5}}, &error));
  assert_ok(layout_add(&set, "größe", (tensor_shape){0}, &error));
  assert_true(set.count == 3 && set.elements == ((int64_t)1 << 33) + 1);
  const layout_tensor *scalar = layout_find(&set, "größe");
  assert_true(scalar == &set.tensors[2] && scalar->offset == (int64_t)1 << 33);
  assert_null(layout_find(&set, "Matrix"));
  layout_clear(&set);
  assert_true(set.count == 0 && !layout_find(&set, "matrix"));
}

static void a_refused_tensor_changes_nothing(void **state) {
  (void)state;
  layout set = {0};
  const tensor_shape one = {1, {1}};
  char name[LAYOUT_MAX_NAME_BYTES + 2] = "";
  memset(name, 'n', LAYOUT_MAX_NAME_BYTES + 1);
  assert_ok(layout_add(&set, name + 1, one, &error));
  assert_refused(STATUS_INVALID, "longer than", layout_add(&set, name, one, &error));
  assert_refused(STATUS_INVALID, "named twice", layout_add(&set, name + 1, one, &error));
  assert_refused(STATUS_INVALID, "needs a name", layout_add(&set, "", one, &error));
  assert_refused(STATUS_INVALID, "not UTF-8", layout_add(&set, "\xff", one, &error));
  const tensor_shape shapes[] = {
      {2, {-2, -3}}, {2, {(int64_t)1 << 32, (int64_t)1 << 32}}, {1, {LAYOUT_MAX_ELEMENTS}}};
  for (size_t i = 0; i < 3; i++) {
    assert_refused(STATUS_INVALID, "'w' has shape [", layout_add(&set, "w", shapes[i], &error));
  }
  assert_true(set.count == 1 && set.elements == 1 && !layout_find(&set, "w"));
  layout_clear(&set);
}

static void shapes_are_made_compared_and_shown(void **state) {
  (void)state;
  int64_t sizes[LAYOUT_MAX_RANK + 1] = {2, 3};
  tensor_shape shape;
  assert_ok(shape_from_sizes(sizes, 2, &shape, &error));
  assert_string_equal(shape_format(&shape).text, "[2, 3]");
  assert_string_equal(shape_format(&(tensor_shape){0}).text, "[]");
  assert_true(shape_equal(&shape, &(tensor_shape){2, {2, 3, 99}}));
  assert_false(shape_equal(&shape, &(tensor_shape){2, {3, 2}}));
  assert_false(shape_equal(&shape, &(tensor_shape){3, {2, 3, 1}}));
  for (int i = 0; i <= LAYOUT_MAX_RANK; i++) sizes[i] = INT64_MIN;
  assert_ok(shape_from_sizes(sizes, LAYOUT_MAX_RANK, &shape, &error));
  assert_int_equal(strlen(shape_format(&shape).text), 22 * LAYOUT_MAX_RANK);
  assert_refused(STATUS_INVALID, "9 dimensions", shape_from_sizes(sizes, 9, &shape, &error));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(tensors_lie_end_to_end),
      cmocka_unit_test(a_refused_tensor_changes_nothing),
      cmocka_unit_test(shapes_are_made_compared_and_shown),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
