// The last stretch of a run's trace, for the page's timeline.
#ifndef SERVICES_REPORT_EXCERPT_H
#define SERVICES_REPORT_EXCERPT_H

#include <jansson.h>

#include "services/base/status.h"

// Sets the run's "timeline": the ranks of its newest start, each with a "name" and "spans". A span
// is [name, is on the stage's thread, beginning, duration, details], in microseconds from the
// stretch's start.
bool excerpt_read(const char *folder, json_t *run, status *error);

#endif
