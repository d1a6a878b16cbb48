// cmocka, with assertions for functions that report a status, and scratch folders.
#ifndef TESTS_SUPPORT_CHECK_H
#define TESTS_SUPPORT_CHECK_H

#include <cmocka.h>
#include <string.h>

#include "services/base/status.h"

// Both declare `error` for the call to use: assert_ok(layout_add(&set, "w", shape, &error)).
#define assert_ok(...)                                 \
  do {                                                 \
    status error = {0};                                \
    if (!(__VA_ARGS__)) fail_msg("%s", error.message); \
  } while (0)

// The call must fail with this code and a message that contains `text`.
#define assert_refused(expected_code, text, ...)                                        \
  do {                                                                                  \
    status error = {0};                                                                 \
    if (__VA_ARGS__) fail_msg("accepted: %s", #__VA_ARGS__);                            \
    if (!strstr(error.message, text)) fail_msg("'%s' lacks '%s'", error.message, text); \
    assert_int_equal(error.code, expected_code);                                        \
  } while (0)

// A path inside a new, empty folder that is removed when the program exits. Do not free it.
const char *check_scratch_path(const char *name);

#endif
