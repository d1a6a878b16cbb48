// Carries each stage's reports of its steps to the rank that writes the run's statistics.
#ifndef SERVICES_WORKER_STAGE_REPORTER_H
#define SERVICES_WORKER_STAGE_REPORTER_H

#include "services/rpc/server.h"
#include "services/worker/crew.h"
#include "services/worker/records/statistics.h"

typedef struct reporter reporter;

reporter *reporter_create(crew *threads);

// The server that has its service must have stopped. Accepts NULL.
void reporter_destroy(reporter *self);

// For the worker's server. It refuses reports until reporter_collect.
rpc_service reporter_service(reporter *self);

// `address` is the writing rank's, and `generation` is Join's.
void reporter_connect(reporter *self, const char *address, const rpc_credentials *credentials,
                      uint64_t generation);

// On the writing rank, before any stage has taken a step.
bool reporter_collect(reporter *self, const statistics_options *options, status *error);

// For one thread at a time. It does not wait for the writer.
bool reporter_send(reporter *self, PbStageReport *report, status *error);

// Waits until the writer has all that was sent.
bool reporter_finish(reporter *self, status *error);

#endif
