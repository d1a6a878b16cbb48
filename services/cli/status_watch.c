#include "services/cli/status_watch.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "services/base/clock.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/cli/status_run.h"
#include "services/cli/status_survey.h"
#include "services/cli/status_table.h"
#include "services/worker/records/progress.h"

// A frame is drawn over the last, and lines that are too long are cut off.
#define BEGIN_FRAME "\033[?7l\033[H"
#define CLEAR_LINE "\033[2K"
#define END_FRAME "\033[J\033[?7h"

// A service as it was at the last look.
typedef struct glance {
  json_t *positions;  // name -> [generation, version]
  double at;
} glance;

// Sets "steps_per_second" to that of the fastest component that has not gone back meanwhile.
static void add_pace(json_t *service, glance *last) {
  glance now = {json_object(), clock_seconds()};
  double steps = -1;
  size_t index;
  json_t *each;
  json_array_foreach(json_object_get(service, "components"), index, each) {
    const char *name = json_string_value(json_object_get(each, "name"));
    json_t *generation = json_object_get(each, "generation");
    json_t *version = json_object_get(each, "version");
    const json_t *earlier = json_object_get(last->positions, name);
    if (json_equal(generation, json_array_get(earlier, 0))) {
      double taken = json_number_value(version) - json_number_value(json_array_get(earlier, 1));
      steps = MAXIMUM(steps, taken);
    }
    json_object_set_new(now.positions, name, json_pack("[OO]", generation, version));
  }
  if (steps >= 0) {
    json_object_set_new(service, "steps_per_second", json_real(steps / (now.at - last->at)));
  }
  json_decref(last->positions);
  *last = now;
}

static json_t *look(const watch_options *options, glance *last) {
  json_t *services = json_array();
  for (size_t i = 0; i < options->count; i++) {
    json_t *service = status_survey(options->places[i], options->files, true, &(status){0});
    json_t *run = status_run_read(options->places[i]);
    if (run) json_object_set_new(service, "run", run);
    json_object_set_new(service, "time", json_string(clock_now_text().text));
    add_pace(service, &last[i]);
    json_array_append_new(services, service);
  }
  return services;
}

static void print_text(FILE *stream, const json_t *service, const char *name, const char *after) {
  char *text = log_escape(json_string_value(json_object_get(service, name)));
  fprintf(stream, "%s%s", text, after);
  free(text);
}

static void print_versions(FILE *stream, const json_t *service, const json_t *components) {
  double newest = 0;
  size_t count = json_array_size(components);
  for (size_t i = 0; i < count; i++) {
    const json_t *version = json_object_get(json_array_get(components, i), "version");
    newest = MAXIMUM(newest, json_number_value(version));
  }
  fprintf(stream, "%zu component%s", count, count == 1 ? "" : "s");
  if (count) fprintf(stream, ", version %.0f", newest);
  const json_t *pace = json_object_get(service, "steps_per_second");
  if (pace) fprintf(stream, ", %.2f steps/s", json_number_value(pace));
  fputc('\n', stream);
}

// Lines, for free().
static char *describe(const json_t *service, bool has_table) {
  memory_text text;
  FILE *stream = memory_text_open(&text);
  print_text(stream, service, "time", " ");
  print_text(stream, service, "service", ": ");
  const json_t *run = json_object_get(service, "run");
  const json_t *components = json_object_get(service, "components");
  if (run) status_run_print(stream, run);
  if (components) {
    print_versions(stream, service, components);
    status_table_print_service(stream, service, has_table);
  } else {
    print_text(stream, service, "error", "\n");
  }
  return memory_text_close(&text);
}

static void print_lines(const json_t *services) {
  for (size_t i = 0; i < json_array_size(services); i++) {
    char *text = describe(json_array_get(services, i), false);
    for (char *rest = text; *rest;) {
      const char *line = strsep(&rest, "\n");
      printf("%s%s", line, *rest ? " | " : "\n");
    }
    free(text);
  }
}

static void draw(const json_t *services) {
  struct winsize window = {0};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
  int rows = window.ws_row > 1 ? window.ws_row - 1 : INT32_MAX;
  fputs(BEGIN_FRAME, stdout);
  for (size_t i = 0; i < json_array_size(services); i++) {
    char *text = describe(json_array_get(services, i), true);
    for (char *rest = text; rest && rows > 0; rows--)
      printf(CLEAR_LINE "%s\n", strsep(&rest, "\n"));
    free(text);
  }
  fputs(END_FRAME, stdout);
}

static void show(const json_t *services, bool json) {
  if (json) {
    json_dumpf(services, stdout, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    putchar('\n');
  } else if (progress_can_redraw(stdout)) {
    draw(services);
  } else {
    print_lines(services);
  }
}

outcome status_watch(const watch_options *options, status *error) {
  static char frame[1 << 16];  // in one write, so that Ctrl-C leaves the terminal as it was
  rpc_credentials credentials;
  bool is_usable = rpc_credentials_load(&credentials, options->files, error);
  rpc_credentials_clear(&credentials);
  if (!is_usable) return OUTCOME_WRONG_USAGE;
  setvbuf(stdout, frame, _IOFBF, sizeof frame);
  glance *last = memory_new(glance, options->count);
  bool ok = true;
  for (bool has_reader = true; has_reader;) {
    json_t *services = look(options, last);
    show(services, options->json);
    json_decref(services);
    has_reader = !fflush(stdout);
    ok = has_reader || errno == EPIPE || status_fail_errno(error, "cannot write the status");
    // With no events asked for, poll tells only of a reader that has gone.
    has_reader = has_reader && poll(&(struct pollfd){STDOUT_FILENO}, 1,
                                    (int)(1000 * options->interval_seconds)) <= 0;
  }
  for (size_t i = 0; i < options->count; i++) json_decref(last[i].positions);
  free(last);
  return ok ? OUTCOME_DONE : OUTCOME_FAILED;
}
