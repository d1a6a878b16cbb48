// The commit that a job with `keep_best` ranks first.
#ifndef SERVICES_CLI_EXPORT_BEST_H
#define SERVICES_CLI_EXPORT_BEST_H

#include "services/cli/connection.h"

bool export_best_step(const connection_list *sources, const char *name, int64_t *step,
                      status *error);

#endif
