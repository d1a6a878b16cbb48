// Rate schedules: the multiplier of "lr" as a pure function of the version.
#ifndef KERNELS_UPDATE_SCHEDULE_H
#define KERNELS_UPDATE_SCHEDULE_H

#include <jansson.h>
#include <stdint.h>

#include "services/base/status.h"

typedef struct rate_schedule rate_schedule;

// NULL settings give a constant one.
rate_schedule *rate_schedule_create(const json_t *settings, status *error);
void rate_schedule_destroy(rate_schedule *self);  // accepts NULL

double rate_schedule_at(const rate_schedule *self, uint64_t version);

#endif
