// A process as one rank of a job, for `weighpoint worker` and for programs that stand in for it.
#ifndef SERVICES_CLI_RANK_H
#define SERVICES_CLI_RANK_H

#include <netinet/in.h>

#include "services/cli/command.h"
#include "services/monitor/endpoint.h"
#include "services/worker/serving/serving.h"

#define RANK_USAGE "JOB.yaml [key=value ...] [OPTION ...]"

typedef struct rank_settings {
  int64_t rank;
  const char *host, *metrics;
  double patience, handover;
  int64_t stop_status;
  const char *done_file;
  char bracketed_host[INET6_ADDRSTRLEN + 2];
  bool is_private;
  bool serves;
  serving_settings serving;
  const char *max_kept, *read_token_file;
  rpc_credential_files files;
  rpc_credentials credentials;
  rpc_credentials for_links;  // points into the above
} rank_settings;

extern const key rank_options[];

// Starts as {0}, and does not move.
typedef struct rank {
  rank_settings settings;
  job plan;
  worker_options options;
  char *store;  // for a served stage whose job names no services: the folder of its own
  endpoint *watched;
} rank;

// Reads the options, the job and the credentials. `given` must outlive the rank.
bool rank_read(const arguments *given, rank *self, status *error);

// Finds its place in the job, by --rank or from a launcher.
bool rank_place(rank *self, status *error);

// Serves its metrics until rank_clear, if --metrics asks for that.
bool rank_show_metrics(rank *self, status *error);

bool rank_check_services(const rank *self, status *error);

// Trains. From now until rank_release_signals, SIGINT and SIGTERM ask the job to stop.
outcome rank_run(rank *self, workload *work, status *error);

// Serves its stage until one of those signals. With a `store`, the job must have a service on it.
outcome rank_serve(rank *self, workload *work, const serving_schema *schema, status *error);
void rank_release_signals(void);

void rank_clear(rank *self);

#endif
