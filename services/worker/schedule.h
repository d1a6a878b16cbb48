// The order of a stage's work, and the weights that each piece uses. Pure: no I/O and no clock.
#ifndef SERVICES_WORKER_SCHEDULE_H
#define SERVICES_WORKER_SCHEDULE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum schedule_kind {
  SCHEDULE_ASYNC,
  SCHEDULE_SYNC,
  SCHEDULE_GPIPE,
  SCHEDULE_SEQ,
} schedule_kind;

#endif
