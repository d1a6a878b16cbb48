// The defaults of a job that fine-tunes a model with a tokenizer of its own.
#ifndef SERVICES_WORKER_JOB_JOB_TUNING_H
#define SERVICES_WORKER_JOB_JOB_TUNING_H

#include <jansson.h>
#include <stdbool.h>

bool job_is_fine_tuning(const json_t *document);

// Fills in what such a job leaves open. Any other job stays as it is.
void job_default_fine_tuning(json_t *document);

#endif
