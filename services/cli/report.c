#include "services/cli/report.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

_Static_assert(sizeof(report) <= PIPE_BUF, "reports from several processes must not interleave");

bool report_send(outcome result, const status *detail) {
  const char *descriptor = getenv(REPORT_VARIABLE);
  report message = {.pid = getpid(), .result = result, .detail = *detail};
  return descriptor && write((int)strtol(descriptor, NULL, 10), &message, sizeof message) > 0;
}
