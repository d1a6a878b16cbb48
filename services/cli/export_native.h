// A native model, from the commit of its job and the folder that it started from.
#ifndef SERVICES_CLI_EXPORT_NATIVE_H
#define SERVICES_CLI_EXPORT_NATIVE_H

#include "services/cli/export_job.h"
#include "services/client/reading.h"

// `commit` is open in fp32, and `identity` is its job's.
bool export_native_write(reading *commit, const json_t *identity, const export_job_options *options,
                         const export_target *target, status *error);

#endif
