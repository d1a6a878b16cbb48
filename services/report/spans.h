// Reads a run's trace/, one start of a rank at a time.
#ifndef SERVICES_REPORT_SPANS_H
#define SERVICES_REPORT_SPANS_H

#include <jansson.h>

#include "services/base/status.h"
#include "services/worker/records/trace_format.h"

typedef struct spans {
  json_t *heading;  // the file's first line
  int64_t rank, generation;
  const char *name;       // "stage 1"
  int64_t started;        // orders the starts
  trace_record *records;  // by their beginning; there is at least one
  size_t count;
} spans;

// What it is shown lasts until it returns.
typedef void spans_visitor(void *context, const spans *start);

// Goes by rank, and shows a rank's older start first. Damaged files and records are left out.
bool spans_read(const char *folder, spans_visitor *visit, void *context, status *error);

const char *span_name(const trace_record *span);

// The kind of thread that makes such spans: "stage", "fetcher" or "stepper". NULL if several do.
const char *span_thread(const trace_record *span);

// An object with those of "micro_batch", "step", "component", "version" and "ahead" that it has.
json_t *span_details(const spans *start, const trace_record *span);

#endif
