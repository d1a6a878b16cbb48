// A run's metrics.jsonl and statistics.jsonl, thinned for the page.
#ifndef SERVICES_REPORT_CURVES_H
#define SERVICES_REPORT_CURVES_H

#include <jansson.h>

#include "services/base/status.h"

// Sets the run's "curves", which are series with a "name" and perhaps a "stage", and its "totals".
// Beside the files' own figures there are "elapsed", which adds up `seconds`, and each stage's
// "idle_share". It adds to the run's "notes".
bool curves_read(const char *folder, json_t *run, status *error);

#endif
