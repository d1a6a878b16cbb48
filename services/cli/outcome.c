#include "services/cli/outcome.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "services/base/log.h"
#include "services/cli/log_relay.h"

_Static_assert(sizeof(outcome_report) <= PIPE_BUF,
               "reports from several processes must not interleave");

bool outcome_send(outcome result, const status *detail) {
  const char *descriptor = getenv(OUTCOME_VARIABLE);
  outcome_report message = {.pid = getpid(), .result = result, .detail = *detail};
  return descriptor && write((int)strtol(descriptor, NULL, 10), &message, sizeof message) > 0;
}

static int statuses[] = {
    [OUTCOME_DONE] = 0, [OUTCOME_FAILED] = 1, [OUTCOME_STOPPED] = 1, [OUTCOME_WRONG_USAGE] = 2};

int outcome_exit_status(outcome result) { return statuses[result]; }

void outcome_set_stop_status(int exit_status) { statuses[OUTCOME_STOPPED] = exit_status; }

int outcome_end(outcome result, const status *detail) {
  if (result != OUTCOME_DONE && !outcome_send(result, detail)) {
    log_at(result == OUTCOME_STOPPED ? LOG_WARNING : LOG_ERROR, "%s", detail->message);
  }
  log_relay_flush();
  return outcome_exit_status(result);
}
