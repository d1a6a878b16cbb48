// A sample of what a trained model writes, for the terminal.
#ifndef SERVICES_CLI_PREVIEW_H
#define SERVICES_CLI_PREVIEW_H

#include "services/worker/job/job.h"

// Continues the start of a held-out paragraph of the job's text, on standard output.
bool preview_print(const job *plan, const char *model_folder, status *error);

#endif
