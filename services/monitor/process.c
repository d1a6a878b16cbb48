#include "services/monitor/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/clock.h"
#include "services/base/machine.h"
#include "services/rpc/traffic.h"

static _Atomic double started_at;

void process_note_start(void) { started_at = clock_read(CLOCK_REALTIME); }

static double resident_bytes(void) {
  char line[256] = "";
  FILE *file = fopen("/proc/self/statm", "re");
  const char *second = file && fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
  if (file) fclose(file);
  return second ? strtod(second, NULL) * (double)sysconf(_SC_PAGESIZE) : NAN;
}

void process_write(page *target) {
  page_add(target,
           (metric){"process_start_time_seconds", "When the process started, in Unix time."}, NULL,
           started_at);
  page_add(target, (metric){"process_cpu_seconds_total", "Processor time of all its threads."},
           NULL, clock_read(CLOCK_PROCESS_CPUTIME_ID));
  page_add(target, (metric){"process_resident_memory_bytes", "Its resident memory."}, NULL,
           resident_bytes());
  page_add(target, (metric){"process_memory_limit_bytes", "The memory of its machine or cgroup."},
           NULL, (double)machine_memory_bytes());
  traffic_write(target);
}
