// What a run's events.jsonl tells: its settings, its state, and why it started again.
#ifndef SERVICES_REPORT_HISTORY_H
#define SERVICES_REPORT_HISTORY_H

#include <jansson.h>

#include "services/base/status.h"

// Sets the run's "settings", "state", "cause", "began", "restarts" and "restart_count", as far as
// they are known, and adds to its "notes". Times are whole seconds since 1970.
bool history_read(const char *folder, json_t *run, status *error);

#endif
