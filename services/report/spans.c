#include "services/report/spans.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>

#include "services/base/files.h"
#include "services/base/memory.h"

enum {
  BATCH = 1,
  STEP = 2,
  COMPONENT = 4,
  VERSION = 8,
  AHEAD = 16,
  PASS = BATCH | VERSION | AHEAD
};

static const struct {
  const char *name, *thread;
  int has;
} kinds[TRACE_KINDS] = {
    [TRACE_FORWARD] = {"forward", "stage", PASS},
    [TRACE_RECOMPUTE] = {"recompute", "stage", PASS},
    [TRACE_BACKWARD] = {"backward", "stage", PASS},
    [TRACE_EVALUATE] = {"evaluate", "stage", PASS},
    [TRACE_WAIT_INPUT] = {"wait for input", "stage", BATCH},
    [TRACE_WAIT_GRADIENT] = {"wait for gradient", "stage", BATCH},
    [TRACE_WAIT_LINK] = {"wait to send", "stage", BATCH},
    [TRACE_WAIT_STEPPER] = {"wait for an earlier step", "stage", BATCH},
    [TRACE_WAIT_WEIGHTS] = {"wait for weights", "stage", VERSION | AHEAD},
    [TRACE_WAIT_RANKS] = {"wait for other ranks", NULL, 0},
    [TRACE_PULL] = {"pull", "fetcher", COMPONENT | VERSION | AHEAD},
    [TRACE_PUSH] = {"push", "stepper", STEP | COMPONENT | VERSION},
    [TRACE_MEASURE] = {"measure the norm", "stepper", STEP | COMPONENT | VERSION},
    [TRACE_STEP] = {"step", "stepper", STEP | COMPONENT | VERSION},
    [TRACE_STEP_AND_COMMIT] = {"step and commit", "stepper", STEP | COMPONENT | VERSION},
    [TRACE_COMMIT] = {"commit", NULL, STEP | COMPONENT},
};

const char *span_name(const trace_record *span) { return kinds[span->mark.kind].name; }
const char *span_thread(const trace_record *span) { return kinds[span->mark.kind].thread; }

static int64_t integer_at(const json_t *object, const char *name) {
  return json_integer_value(json_object_get(object, name));
}

static void set_integer(json_t *object, const char *name, int64_t value) {
  json_object_set_new(object, name, json_integer(value));
}

json_t *span_details(const spans *start, const trace_record *span) {
  const trace_mark *mark = &span->mark;
  int has = kinds[mark->kind].has;
  json_t *details = json_object();
  if ((has & BATCH) && mark->number < 0) set_integer(details, "held_out_batch", -1 - mark->number);
  if ((has & BATCH) && mark->number >= 0) {
    set_integer(details, "micro_batch", mark->number);
    int64_t step_every = MAXIMUM(integer_at(start->heading, "step_every"), 1);
    set_integer(details, "step", mark->number / step_every + 1);
  }
  if (has & STEP) set_integer(details, "step", mark->number);
  if (has & COMPONENT) {
    const json_t *names = json_object_get(start->heading, "components");
    json_object_set(details, "component", json_array_get(names, (size_t)mark->component));
  }
  if (has & VERSION) set_integer(details, "version", mark->version);
  if (has & AHEAD) set_integer(details, "ahead", mark->ahead);
  return details;
}

static int by_beginning(const void *a, const void *b) {
  int64_t one = ((const trace_record *)a)->began_ns;
  int64_t other = ((const trace_record *)b)->began_ns;
  return (one > other) - (one < other);
}

static void read_records(spans *self, const char *bytes, size_t size) {
  size_t count = MINIMUM(size / sizeof(trace_record), TRACE_CAPACITY);
  self->records = memory_new(trace_record, TRACE_CAPACITY);
  for (size_t i = 0; i < count; i++) {
    trace_record *each = &self->records[self->count];
    memcpy(each, bytes + i * sizeof *each, sizeof *each);
    self->count += each->check == trace_check(each) && (uint32_t)each->mark.kind < TRACE_KINDS;
  }
  qsort(self->records, self->count, sizeof *self->records, by_beginning);
}

static void show(const buffer *content, int64_t started, spans_visitor *visit, void *context) {
  const char *bytes = content->data;
  const char *newline = memchr(bytes, '\n', content->size);
  size_t heading_size = newline ? (size_t)(newline + 1 - bytes) : 0;
  json_t *heading = json_loadb(bytes, heading_size, 0, NULL);
  spans start = {heading, integer_at(heading, "rank"), integer_at(heading, "generation"),
                 json_string_value(json_object_get(heading, "name")), started};
  if (start.name && integer_at(heading, "format") == TRACE_FORMAT)
    read_records(&start, bytes + heading_size, content->size - heading_size);
  if (start.count) visit(context, &start);
  free(start.records);
  json_decref(heading);
}

static int is_start(const struct dirent *entry) {
  return !strncmp(entry->d_name, "rank", strlen("rank")) && strchr(entry->d_name, '-');
}

bool spans_read(const char *folder, spans_visitor *visit, void *context, status *error) {
  char *traces = memory_format("%s/" TRACE_FOLDER, folder);
  struct dirent **entries = NULL;
  int count = scandir(traces, &entries, is_start, versionsort);
  bool ok = count >= 0 || errno == ENOENT || status_fail_errno(error, "cannot read '%s'", traces);
  for (int i = 0; i < count; i++) {
    const char *name = entries[i]->d_name;
    char *path = memory_format("%s/%s", traces, name);
    buffer *content = ok ? files_map(path, error) : NULL;
    // A rank that starts removes its old files.
    ok = content || (ok && !files_exist(path));
    if (content) show(content, strtoll(strchr(name, '-') + 1, NULL, 10), visit, context);
    buffer_release(content);
    free(path);
    free(entries[i]);
  }
  free((void *)entries);
  free(traces);
  return ok;
}
