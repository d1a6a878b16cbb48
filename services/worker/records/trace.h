// Records what a rank's threads spend their time on, for `weighpoint report`. The threads only add
// to a ring in memory, which another copies to the disk. No failure of it reaches the job.
//
// Each start has a file of its own and removes only older ones, so a process that was given up for
// dead cannot touch its successor's.
#ifndef SERVICES_WORKER_RECORDS_TRACE_H
#define SERVICES_WORKER_RECORDS_TRACE_H

#include <jansson.h>

#include "services/base/clock.h"
#include "services/worker/records/trace_format.h"

typedef struct trace trace;

// Its file is named after this moment, so call it before the ranks meet.
trace *trace_create(int rank);

// Writes what is left. No thread may be adding to it. Accepts NULL.
void trace_destroy(trace *self);

// From here on it is written to out/trace. Takes `description`, an object for the file's first
// line.
void trace_publish(trace *self, const char *out, json_t *description);

// Adds a span of this thread that ends now. `began` is from clock_seconds. Waits that were over at
// once are left out. Accepts NULL.
void trace_add(trace *self, double began, trace_mark mark);

#endif
