#include "services/report/chrome_trace.h"

#include <inttypes.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/report/spans.h"
#include "services/worker/records/events.h"

// Processes and threads are numbered here, since those of two machines may have the same ids.
typedef struct writer {
  FILE *stream;
  const char *folder;
  int64_t origin_ns;
  bool has_events;
  int process, last_id;
} writer;

typedef struct thread_entry {
  int64_t own_id;
  int id;
  const char *name;
} thread_entry;

static void find_origin(void *context, const spans *start) {
  writer *self = context;
  self->origin_ns = MINIMUM(self->origin_ns, start->records[0].began_ns);
}

// Takes `details`.
static void end_event(writer *self, int thread, json_t *details) {
  char *text = json_dumps(details, JSON_COMPACT);
  fprintf(self->stream, ",\"pid\":%d,\"tid\":%d,\"args\":%s}", self->process, thread, text);
  free(text);
  json_decref(details);
}

static void begin_event(writer *self, const char *phase, const char *name) {
  fprintf(self->stream, "%s\n{\"ph\":\"%s\",\"name\":\"%s\"", self->has_events ? "," : "", phase,
          name);
  self->has_events = true;
}

static void write_name(writer *self, const char *of, int thread, const char *name) {
  begin_event(self, "M", of);
  end_event(self, thread, json_pack("{so}", "name", events_text(name)));
}

static void write_span(writer *self, const spans *start, const trace_record *span, int thread) {
  int64_t began = span->began_ns - self->origin_ns;
  int64_t duration = span->ended_ns - span->began_ns;
  begin_event(self, "X", span_name(span));
  fprintf(self->stream, ",\"ts\":%" PRId64 ".%03" PRId64 ",\"dur\":%" PRId64 ".%03" PRId64,
          began / 1000, began % 1000, duration / 1000, duration % 1000);
  end_event(self, thread, span_details(start, span));
}

static void write_start(void *context, const spans *start) {
  writer *self = context;
  self->process = ++self->last_id;
  char *name = memory_format("%s: %s (process %lld)", self->folder, start->name,
                             json_integer_value(json_object_get(start->heading, "process")));
  write_name(self, "process_name", self->process, name);
  free(name);
  thread_entry *threads = NULL;
  size_t count = 0;
  for (const trace_record *each = start->records; each < start->records + start->count; each++) {
    size_t i = 0;
    while (i < count && threads[i].own_id != each->thread) i++;
    if (i == count) memory_append(threads, count) = (thread_entry){each->thread, ++self->last_id};
    if (!threads[i].name) threads[i].name = span_thread(each);
    if (each->began_ns >= self->origin_ns) write_span(self, start, each, threads[i].id);
  }
  for (size_t i = 0; i < count; i++)
    write_name(self, "thread_name", threads[i].id, threads[i].name ? threads[i].name : "stage");
  free(threads);
}

bool chrome_trace_write(FILE *stream, char *const *folders, size_t count, status *error) {
  writer self = {stream};
  fputs(CHROME_TRACE_BEGINNING "\"displayTimeUnit\":\"ms\",\"traceEvents\":[", stream);
  for (size_t i = 0; i < count; i++) {
    self.folder = folders[i];
    self.origin_ns = INT64_MAX;
    if (!spans_read(self.folder, find_origin, &self, error)) return false;
    if (self.origin_ns == INT64_MAX) {
      return status_fail(error, STATUS_NOT_FOUND, "'%s' has no spans in " TRACE_FOLDER "/",
                         self.folder);
    }
    if (!spans_read(self.folder, write_start, &self, error)) return false;
  }
  fputs("\n]}\n", stream);
  return true;
}
