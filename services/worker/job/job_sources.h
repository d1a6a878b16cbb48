// Where a job's model comes from, and whose tokens its data gets.
#ifndef SERVICES_WORKER_JOB_JOB_SOURCES_H
#define SERVICES_WORKER_JOB_JOB_SOURCES_H

#include "services/worker/job/job.h"

// hub_fetch, for a model that the native worker supports.
char *job_fetch_model(const char *name, const char *revision, status *error);

// Sets model_path from model_name. A model on the hub is fetched, at the commit that the run in
// `out` began with, and model_revision becomes that commit.
bool job_find_model(job *self, status *error);

// Notes that commit in `out`, for a job whose ranks are not started by `train`.
void job_keep_revision(const job *self);

// Once the model's config is read: gives `data` the model's tokenizer, unless tokens are bytes.
bool job_choose_tokens(job *self, status *error);

bool job_require_text(const job *self, status *error);

#endif
