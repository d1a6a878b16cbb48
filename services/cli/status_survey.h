// A service's state, as an element of the list that `status --json` prints.
#ifndef SERVICES_CLI_STATUS_SURVEY_H
#define SERVICES_CLI_STATUS_SURVEY_H

#include <jansson.h>

#include "services/rpc/credentials.h"

// If the result has "error", `failure` has it too. With `is_live` it loads no folder, and is quick
// to give up.
json_t *status_survey(const char *where, const rpc_credential_files *files, bool is_live,
                      status *failure);

#endif
