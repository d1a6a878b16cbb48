#include <inttypes.h>
#include <signal.h>

#include "services/base/log.h"
#include "services/cli/arguments.h"
#include "services/cli/credentials.h"
#include "services/cli/launcher.h"
#include "services/cli/signals.h"
#include "services/worker/job_keys.h"
#include "services/worker/native.h"

typedef struct rank_settings {
  int64_t rank;
  const char *host;
  double patience;
  bool is_private;
  rpc_credential_files files;
  rpc_credentials credentials;
  rpc_credentials for_links;  // points into the above
} rank_settings;

#define SETTING(field) offsetof(rank_settings, field)

static const key rank_options[] = {
    {"rank", KEY_INTEGER, SETTING(rank), .range = "[0, inf)",
     .help = "The stage, plus pipeline.stages for each earlier replica. By default $RANK "
             "(torchrun), $SLURM_PROCID or $JOB_COMPLETION_INDEX "
             "(Kubernetes)."},
    {"host", KEY_TEXT, SETTING(host), "127.0.0.1",
     .help = "Where the neighbouring stages can reach this one."},
    {"patience", KEY_NUMBER, SETTING(patience), "0", "[0, inf)",
     .help = "Seconds to wait for the services at the start. 0 has no end."},
    CREDENTIAL_OPTIONS(rank_settings),
    {"private", KEY_FLAG, SETTING(is_private),
     .help =
         "Links to the other stages are without TLS, even with a certificate for the services."},
    {NULL},
};

static atomic_bool stop_requested;

static void request_stop(int number) {
  (void)number;
  atomic_store(&stop_requested, true);
}

// A second Ctrl-C ends the process at once. A second SIGTERM does not, because a scheduler and
// `train` may each send one. `train` starts its children with both blocked, so that none is missed.
static void catch_stop_signals(void) {
  struct sigaction handling = {.sa_handler = request_stop, .sa_flags = SA_RESTART};
  sigaction(SIGTERM, &handling, NULL);
  handling.sa_flags |= (int)SA_RESETHAND;
  sigaction(SIGINT, &handling, NULL);
  signals_unblock((const int[]){SIGINT, SIGTERM, 0});
}

static outcome run_rank(const job *plan, workload *work, const rank_settings *settings,
                        status *error) {
  worker_options options = {.job = plan,
                            .work = work,
                            .host = settings->host,
                            .credentials = &settings->credentials,
                            .link_credentials = &settings->for_links,
                            .stop = &stop_requested,
                            .patience_seconds = settings->patience};
  if (plan->service_count == 0) {
    status_set(error, STATUS_INVALID,
               "a worker needs the job's 'services', such as services=127.0.0.1:7070; "
               "`weighpoint train` starts a service of its own");
    return OUTCOME_WRONG_USAGE;
  }
  if (!launcher_place(settings->rank, &options, error)) return OUTCOME_WRONG_USAGE;
  log_set_source("%s", job_rank_name(plan, options.rank).text);
  catch_stop_signals();
  int64_t steps_done = 0;
  if (!worker_run(&options, &steps_done, error)) {
    if (error->code != STATUS_CANCELLED || !atomic_load(&stop_requested)) return OUTCOME_FAILED;
    status_set(error, STATUS_CANCELLED, "stopped; run the same command to resume");
    return OUTCOME_STOPPED;
  }
  if (steps_done >= plan->steps) return OUTCOME_DONE;
  status_set(error, STATUS_CANCELLED,
             "stopped at step %" PRId64 " of %" PRId64 "; run the same command to resume",
             steps_done, plan->steps);
  return OUTCOME_STOPPED;
}

// Without a certificate a stage cannot listen with TLS, so it does not expect that of the others.
static bool read_credentials(rank_settings *settings, status *error) {
  rpc_credentials *all = &settings->credentials;
  if (!rpc_credentials_load(all, &settings->files, error)) return false;
  rpc_credentials plain = {.token = all->token, .insecure = all->insecure};
  settings->for_links = all->certificate && !settings->is_private ? *all : plain;
  return rpc_credentials_check_server(&settings->for_links, settings->host, error);
}

static outcome work(const arguments *given, status *error) {
  rank_settings settings = {0};
  job_words words = arguments_job_words(given);
  job plan;
  outcome result = OUTCOME_WRONG_USAGE;
  if (keys_read(rank_options, given->options, "--", &settings, error) &&
      read_credentials(&settings, error) &&
      job_read(words.path, words.overrides, words.override_count, &plan, error)) {
    workload *native = native_open(&plan, NULL, error);
    if (native) {
      result = run_rank(&plan, native, &settings, error);
      native->table->destroy(native);
    }
    job_clear(&plan);
  }
  rpc_credentials_clear(&settings.credentials);
  return result;
}

const command worker_command = {
    .name = "worker",
    .usage = "JOB.yaml [key=value ...] [OPTION ...]",
    .summary = "runs one stage of a job",
    .details =
        "Runs one stage of a job against the job's `services`, from its last commit on. SIGINT or "
        "SIGTERM makes the job commit and this rank end. The other ranks wait for one that has "
        "ended "
        "or died, and for the services, and go on when they are back.",
    .options = rank_options,
    .settings = job_keys,
    .run = work,
};
