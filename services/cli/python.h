// The Python that computes the stages of a job with a `model.task`.
#ifndef SERVICES_CLI_PYTHON_H
#define SERVICES_CLI_PYTHON_H

#include "services/base/status.h"

// Whether it runs, and has the packages that a worker needs.
bool python_check(status *error);

// Replaces this process with a worker that gets `words`, which end with NULL. It keeps the id and
// the descriptors, so to `train` or a launcher it is the same worker. Returns only on failure.
void python_become_worker(char *const *words, status *error);

#endif
