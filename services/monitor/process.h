// The metrics that every process has.
#ifndef SERVICES_MONITOR_PROCESS_H
#define SERVICES_MONITOR_PROCESS_H

#include "services/base/page.h"

void process_note_start(void);
void process_write(page *target);

#endif
