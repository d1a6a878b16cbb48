// Lets the device set aside all the memory that a stage's operations will need, before any pass.
#ifndef SERVICES_WORKER_MODELS_REHEARSAL_H
#define SERVICES_WORKER_MODELS_REHEARSAL_H

#include "services/worker/models/transformer.h"

bool rehearsal_run(transformer *stage, status *error);

#endif
