// `status --watch`. It only looks: it takes no folder, so a run can resume under its eyes.
#ifndef SERVICES_CLI_STATUS_WATCH_H
#define SERVICES_CLI_STATUS_WATCH_H

#include "services/cli/command.h"
#include "services/rpc/credentials.h"

typedef struct watch_options {
  const char *const *places;
  size_t count;
  const rpc_credential_files *files;
  double interval_seconds;
  bool json;
} watch_options;

// Goes on until a signal ends the process, or standard output has lost its reader.
outcome status_watch(const watch_options *options, status *error);

#endif
