// The native model that a job's keys describe.
#ifndef SERVICES_WORKER_JOB_JOB_MODEL_H
#define SERVICES_WORKER_JOB_JOB_MODEL_H

#include "services/worker/job/job.h"

// Completes self->model from the keys or from model.path, and checks it.
bool job_settle_model(job *self, status *error);

// Adds what decides the result about the model, and is no key.
void job_identify_model(const job *self, json_t *identity);

// The model of an earlier job, which borrows from its identity and from `folder`: the one that it
// started from, or NULL if it started from scratch.
bool job_recall_model(const json_t *identity, const char *folder, model_config *config,
                      status *error);

#endif
