#include "services/cli/rank.h"

#include <inttypes.h>
#include <signal.h>

#include "services/base/log.h"
#include "services/cli/arguments.h"
#include "services/cli/credentials.h"
#include "services/cli/launcher.h"
#include "services/cli/signals.h"

#define SETTING(field) offsetof(rank_settings, field)

const key rank_options[] = {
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
static struct sigaction earlier_term, earlier_interrupt;

static void request_stop(int number) {
  (void)number;
  atomic_store(&stop_requested, true);
}

// A second Ctrl-C ends the process at once. A second SIGTERM does not, because a scheduler and
// `train` may each send one. `train` starts its children with both blocked, so that none is missed.
static void catch_stop_signals(void) {
  struct sigaction handling = {.sa_handler = request_stop, .sa_flags = SA_RESTART};
  stop_requested = false;
  sigaction(SIGTERM, &handling, &earlier_term);
  handling.sa_flags |= (int)SA_RESETHAND;
  sigaction(SIGINT, &handling, &earlier_interrupt);
  signals_unblock((const int[]){SIGINT, SIGTERM, 0});
}

void rank_release_signals(void) {
  sigaction(SIGTERM, &earlier_term, NULL);
  sigaction(SIGINT, &earlier_interrupt, NULL);
}

bool rank_place(rank *self, status *error) {
  const rank_settings *settings = &self->settings;
  self->options = (worker_options){.job = &self->plan,
                                   .host = settings->host,
                                   .credentials = &settings->credentials,
                                   .link_credentials = &settings->for_links,
                                   .stop = &stop_requested,
                                   .patience_seconds = settings->patience};
  if (!launcher_place(settings->rank, &self->options, error)) return false;
  log_set_source("%s", job_rank_name(&self->plan, self->options.rank).text);
  return true;
}

bool rank_check_services(const rank *self, status *error) {
  return self->plan.service_count > 0 ||
         status_fail(error, STATUS_INVALID,
                     "a worker needs the job's 'services', such as services=127.0.0.1:7070; "
                     "`weighpoint train` starts a service of its own");
}

outcome rank_run(rank *self, workload *work, status *error) {
  const job *plan = &self->plan;
  self->options.work = work;
  catch_stop_signals();
  int64_t steps_done = 0;
  if (!worker_run(&self->options, &steps_done, error)) {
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

bool rank_read(const arguments *given, rank *self, status *error) {
  job_words words = arguments_job_words(given);
  if (!keys_read(rank_options, given->options, "--", &self->settings, error) ||
      !job_read(words.path, words.overrides, words.override_count, &self->plan, error)) {
    return false;
  }
  if (self->plan.mirror) {
    return status_fail(error, STATUS_INVALID,
                       "mirror is only for `train`: name `services`, and start them with --mirror");
  }
  // A job's own service is private, and asks for none.
  if (self->plan.service_count == 0) self->settings.files = (rpc_credential_files){"", "", "", ""};
  return read_credentials(&self->settings, error);
}

void rank_clear(rank *self) {
  job_clear(&self->plan);
  rpc_credentials_clear(&self->settings.credentials);
}
