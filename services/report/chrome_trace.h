// Runs' traces in Chrome's Trace Event Format, which Perfetto opens.
#ifndef SERVICES_REPORT_CHROME_TRACE_H
#define SERVICES_REPORT_CHROME_TRACE_H

#include <stdio.h>

#include "services/base/status.h"

#define CHROME_TRACE_BEGINNING "{\"otherData\":{\"source\":\"weighpoint\"},"

// Each start of a rank is a process, and each run's time begins at 0. Refuses a run with no trace.
bool chrome_trace_write(FILE *stream, char *const *folders, size_t count, status *error);

#endif
