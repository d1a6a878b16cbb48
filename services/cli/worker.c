#include <inttypes.h>
#include <signal.h>

#include "services/base/log.h"
#include "services/cli/arguments.h"
#include "services/cli/exposure.h"
#include "services/cli/launcher.h"
#include "services/cli/signals.h"
#include "services/worker/job_keys.h"

typedef struct rank_settings {
  int64_t rank;
  const char *host;
  bool insecure;
} rank_settings;

#define SETTING(field) offsetof(rank_settings, field)

static const key rank_options[] = {
    {"rank", KEY_INTEGER, SETTING(rank), .range = "[0, inf)",
     .help = "The stage. By default $RANK (torchrun), $SLURM_PROCID or $JOB_COMPLETION_INDEX "
             "(Kubernetes)."},
    {"host", KEY_TEXT, SETTING(host), "127.0.0.1",
     .help = "Where the neighbouring stages can reach this one."},
    {"insecure", KEY_FLAG, SETTING(insecure),
     .help = "Allows a host that is not loopback. Connections are neither encrypted nor "
             "authenticated."},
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

static outcome run_rank(const job *plan, const rank_settings *settings, status *error) {
  worker_options options = {.job = plan, .host = settings->host, .stop = &stop_requested};
  if (plan->service_count == 0) {
    status_set(error, STATUS_INVALID,
               "a worker needs the job's 'services', such as services=127.0.0.1:7070; "
               "`weighpoint train` starts a service of its own");
    return OUTCOME_WRONG_USAGE;
  }
  if (!launcher_place(settings->rank, &options, error)) return OUTCOME_WRONG_USAGE;
  log_set_source("stage %d", options.rank);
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

static outcome work(const arguments *given, status *error) {
  rank_settings settings;
  job_words words = arguments_job_words(given);
  job plan;
  if (!keys_read(rank_options, given->options, "--", &settings, error) ||
      !exposure_check("--host", settings.host, settings.insecure, error) ||
      !job_read(words.path, words.overrides, words.override_count, &plan, error)) {
    return OUTCOME_WRONG_USAGE;
  }
  outcome result = run_rank(&plan, &settings, error);
  job_clear(&plan);
  return result;
}

const command worker_command = {
    .name = "worker",
    .usage = "JOB.yaml [key=value ...] [OPTION ...]",
    .summary = "runs one stage of a job",
    .details =
        "Runs one stage of a job against the job's `services`, from its last commit on. SIGINT or "
        "SIGTERM to rank 0 makes all stages commit and end.",
    .options = rank_options,
    .settings = job_keys,
    .run = work,
};
