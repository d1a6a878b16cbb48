// The public header against a service in this process: what Python cannot get wrong or reach.
#include "services/client/weighpoint.h"

#include "services/parameter/service.h"
#include "tests/support/check.h"

enum { LARGE = 20000, SMALL = 3, ELEMENTS = LARGE + SMALL };

static service *server;
static wp_service *connection;
static wp_component *part;
static wp_call call;
static float large[LARGE], small[SMALL];
static const wp_tensor tensors[] = {{"large", large, WP_FP32, 2, {100, LARGE / 100}},
                                    {"small", small, WP_FP32, 1, {SMALL}}};
static const wp_data both = {tensors, 2};

#define assert_done(...) \
  if (!(__VA_ARGS__)) fail_msg("%s", call.message)

static void assert_failed(bool ok, wp_code code, const char *text) {
  assert_false(ok);
  if (!strstr(call.message, text)) fail_msg("'%s' lacks '%s'", call.message, text);
  assert_int_equal(call.code, code);
}

static void fill(float value) {
  for (int i = 0; i < LARGE; i++) large[i] = value;
  for (int i = 0; i < SMALL; i++) small[i] = value;
}

static void assert_weights(float value) {
  assert_done(wp_pull(part, &(wp_weights){both}, NULL, &call));
  assert_true(large[0] == value && large[LARGE - 1] == value && small[SMALL - 1] == value);
}

static int set_up(void **state) {
  (void)state;
  call = (wp_call){0};
  service_options options = {.data = check_scratch_path("store"), .listen = "127.0.0.1:0"};
  assert_ok((server = service_start(&options, &error)));
  assert_done((connection = wp_connect(service_address(server), NULL, &call)));
  fill(0);
  wp_create_options sgd = {.settings.optimizer = "{\"type\": \"sgd\", \"lr\": 1}"};
  assert_done((part = wp_create(connection, "part", tensors, 2, &sgd, &call)));
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  wp_service_free(connection);
  wp_component_free(part);
  assert_ok(service_stop(server, &error));
  return 0;
}

static void null_options_are_the_defaults(void **state) {
  (void)state;
  fill(1);
  assert_done(wp_push(part, &both, 0, &call));
  assert_done(wp_step(part, NULL, NULL, &call));
  assert_done(wp_commit(part, NULL, NULL, &call));
  assert_done(wp_step(part, &(wp_step_options){.gradient = &both}, NULL, &call));
  wp_description *described = wp_rewind(part, NULL, &call);
  assert_true(described && described->version == 1);
  wp_description_free(described);
  assert_weights(-1);
  wp_component_free(wp_create(connection, "other", tensors, 1, NULL, &call));
  assert_done(wp_list(connection, &described, &call));
  assert_true(described && described->next && !described->next->next);
  wp_description_free(described);
}

static void wrong_data_is_named(void **state) {
  (void)state;
  fill(1);
  const struct {
    wp_data data;
    const char *text;
  } cases[] = {
      {{(wp_tensor[]){tensors[1], tensors[1]}, 2}, "'small' is named twice"},
      {{&(wp_tensor){"small", small, 7, 1, {SMALL}}, 1}, "'small': unknown dtype 7"},
      {{&(wp_tensor){"small", (char *)large + 1, WP_FP32, 1, {SMALL}}, 1}, "not aligned"},
      {{&(wp_tensor){"small", small, WP_FP32, 1, {-1}}, 1}, "'small' has shape [3], not [-1]"},
      {{&(wp_tensor){NULL, small, WP_FP32, 1, {SMALL}}, 1}, "no tensor ''"},
      {{.flat = large, .flat_bytes = sizeof large}, "80000 bytes, where the tensors hold 80012"},
      {{tensors, 2, large}, "either flat or named"},
      {{tensors, 2, .wire = 9}, "unknown wire type"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    assert_failed(wp_push(part, &cases[i].data, 0, &call), WP_INVALID, cases[i].text);
    assert_failed(wp_pull(part, &(wp_weights){cases[i].data}, NULL, &call), WP_INVALID,
                  cases[i].text);
  }
  assert_failed(wp_push(part, NULL, 0, &call), WP_INVALID, "needs a gradient");
  assert_failed(wp_open(connection, NULL, NULL, &call), WP_INVALID, "needs a name");
  assert_failed(wp_allocate(connection, SIZE_MAX, &call), WP_EXHAUSTED, "out of memory");
  assert_done(wp_step(part, NULL, NULL, &call));
  assert_true(call.code == WP_OK && !*call.message);
  assert_weights(0);
}

static void allocated_memory_is_reused_and_outlives_the_connection(void **state) {
  (void)state;
  size_t bytes = ELEMENTS * sizeof(float);
  float *memory = wp_allocate(connection, bytes, &call);
  wp_free(memory);
  assert_ptr_equal(wp_allocate(connection, bytes, &call), memory);
  assert_int_equal((uintptr_t)memory % 64, 0);
  for (int i = 0; i < ELEMENTS; i++) memory[i] = (float)i;
  wp_weights weights = {{.flat = memory, .flat_bytes = bytes}};
  wp_step_options in_place = {.gradient = &weights.into, .weights = &weights};
  assert_done(wp_step(part, &in_place, NULL, &call));
  wp_service_free(connection);
  connection = NULL;
  assert_failed(wp_refresh(part, &call), WP_UNAVAILABLE, "is closed");
  wp_component_free(part);
  part = NULL;
  for (int i = 0; i < ELEMENTS; i++) assert_true(memory[i] == (float)-i);
  wp_free(memory);
}

static bool count_down(void *left) { return --*(int *)left <= 0; }

static void an_interrupted_step_says_whether_it_counted(void **state) {
  (void)state;
  fill(1);
  int left = 2;
  call = (wp_call){.interrupted = count_down, .context = &left};
  wp_step_options waiting = {.gradient = &both, .expected_pushes = 2};
  assert_failed(wp_step(part, &waiting, NULL, &call), WP_INTERRUPTED, "the step did not count");
  assert_failed(wp_push(part, &both, 0, &call), WP_INTERRUPTED, "the push has counted");
  call = (wp_call){0};
  assert_done(wp_push(part, &both, 0, &call));
  assert_done(wp_step(part, NULL, NULL, &call));
  assert_weights(-1);
}

static void a_state_goes_back_in_with_other_tensors(void **state) {
  (void)state;
  wp_state *whole = wp_get_state(part, false, &call);
  assert_non_null(whole);
  wp_position before;
  wp_position after;
  wp_get_position(part, &before);
  assert_done(wp_set_state(part, whole, NULL, &call));
  wp_get_position(part, &after);
  assert_true(after.tensors == before.tensors && after.generation > before.generation);
  wp_state smaller = {whole->settings, .version = 9, .weights = &tensors[1], .tensor_count = 1};
  assert_done(wp_set_state(part, &smaller, NULL, &call));
  wp_state_free(whole);
  wp_get_position(part, &after);
  assert_true(after.version == 9 && after.elements == SMALL);
  assert_string_equal(after.tensors->name, "small");
  assert_string_equal(before.tensors->name, "large");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(null_options_are_the_defaults),
      TEST(wrong_data_is_named),
      TEST(allocated_memory_is_reused_and_outlives_the_connection),
      TEST(an_interrupted_step_says_whether_it_counted),
      TEST(a_state_goes_back_in_with_other_tensors),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
