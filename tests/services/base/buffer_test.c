#include "services/base/buffer.h"

#include <stdint.h>
#include <sys/mman.h>

#include "services/base/memory.h"
#include "tests/support/check.h"

enum { LARGE = 1 << 20 };

static buffer *create(size_t size) {
  buffer *made;
  assert_ok((made = buffer_create(size, &error)));
  return made;
}

static bool is_mapped(void *page) { return msync(page, 1, MS_ASYNC) == 0; }

static void every_size_is_aligned_and_writable(void **state) {
  (void)state;
  const size_t sizes[] = {0, 1, 63, 64, 65, (256 << 10) - 1, 256 << 10, LARGE + 1};
  for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
    buffer *made = create(sizes[i]);
    assert_int_equal(made->size, sizes[i]);
    assert_int_equal((uintptr_t)made->data % 64, 0);
    memset(made->data, 1, made->size);
    buffer_release(made);
  }
  buffer_release(NULL);
}

static void more_than_the_machine_has_is_refused(void **state) {
  (void)state;
  assert_refused(STATUS_EXHAUSTED, "out of memory", buffer_create((size_t)1 << 46, &error));
  assert_refused(STATUS_EXHAUSTED, "out of memory", buffer_create(SIZE_MAX, &error));
}

static void the_last_release_unmaps_an_adopted_mapping(void **state) {
  (void)state;
  void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  buffer *adopted = buffer_adopt_mapping(page, 1);
  assert_true(buffer_is_exclusive(adopted));
  assert_ptr_equal(buffer_retain(adopted), adopted);
  assert_false(buffer_is_exclusive(adopted));
  buffer_release(adopted);
  assert_true(buffer_is_exclusive(adopted) && is_mapped(page));
  buffer_release(adopted);
  assert_false(is_mapped(page));
}

static void large_buffers_are_reused_until_they_are_trimmed(void **state) {
  (void)state;
  buffer *first = create(LARGE);
  char *data = first->data;
  data[0] = 'x';
  buffer_release(first);
  buffer_trim(1000);
  buffer *second = create(LARGE);
  buffer *third = create(LARGE);
  assert_true(second->data == data && data[0] == 'x' && buffer_is_exclusive(second));
  assert_ptr_not_equal(third->data, data);
  buffer_release(second);
  buffer_trim(0);
  assert_true(!is_mapped(data) && is_mapped(third->data));
  buffer_release(third);
}

static void the_spares_are_bounded(void **state) {
  (void)state;
  buffer *all[100];
  void *pages[ARRAY_LENGTH(all)];
  for (size_t i = 0; i < ARRAY_LENGTH(all); i++) {
    all[i] = create(LARGE);
    pages[i] = all[i]->data;
  }
  for (size_t i = 0; i < ARRAY_LENGTH(all); i++) buffer_release(all[i]);
  assert_true(!is_mapped(pages[0]) && is_mapped(pages[ARRAY_LENGTH(all) - 1]));
}

// As the service's housekeeping does for two components of one size.
static void only_as_many_spares_stay_as_are_kept_in_a_round(void **state) {
  (void)state;
  buffer_trim(0);
  buffer *all[5];
  void *pages[ARRAY_LENGTH(all)];
  for (size_t i = 0; i < ARRAY_LENGTH(all); i++) {
    all[i] = create(LARGE);
    pages[i] = all[i]->data;
  }
  for (size_t i = 0; i < ARRAY_LENGTH(all); i++) buffer_release(all[i]);
  for (int round = 0; round < 4; round++) {
    buffer_trim(1000);
    buffer_keep(LARGE);
    buffer_keep(LARGE);
  }
  // The oldest go first, so those that were never renewed.
  buffer_trim_to(2 * (size_t)LARGE);
  for (size_t i = 0; i < ARRAY_LENGTH(all); i++) assert_int_equal(is_mapped(pages[i]), i < 2);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_size_is_aligned_and_writable),
      cmocka_unit_test(more_than_the_machine_has_is_refused),
      cmocka_unit_test(the_last_release_unmaps_an_adopted_mapping),
      cmocka_unit_test(large_buffers_are_reused_until_they_are_trimmed),
      cmocka_unit_test(the_spares_are_bounded),
      cmocka_unit_test(only_as_many_spares_stay_as_are_kept_in_a_round),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
