// A job's file with its overrides applied, before any key is checked.
#ifndef SERVICES_WORKER_JOB_JOB_DOCUMENT_H
#define SERVICES_WORKER_JOB_JOB_DOCUMENT_H

#include <jansson.h>

#include "services/base/status.h"

// A JSON object that the caller owns, or NULL. The arguments are job_read's.
json_t *job_document_read(const char *path, char *const *overrides, size_t override_count,
                          status *error);

// Sets a dotted name that has no value, unless its section is not a mapping. Takes `value`.
void job_document_default(json_t *document, const char *name, json_t *value);

#endif
