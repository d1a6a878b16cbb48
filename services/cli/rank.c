#include "services/cli/rank.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/address.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/cli/arguments.h"
#include "services/cli/credentials.h"
#include "services/cli/done_file.h"
#include "services/cli/launcher.h"
#include "services/cli/outcome.h"
#include "services/cli/signals.h"
#include "services/worker/records/vitals.h"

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
    {"handover", KEY_NUMBER, SETTING(handover), "0", "[0, inf)",
     .help = "Seconds to wait for the end of a running job that has this name and other settings."},
    {"stop-status", KEY_INTEGER, SETTING(stop_status), "1", "[1, 255]",
     .help = "The exit status after SIGINT or SIGTERM, for launchers that must tell that from a "
             "failure."},
    {"done-file", KEY_TEXT, SETTING(done_file),
     .help = "For services that end with their workers: a new path that all ranks share. It is "
             "made after the model. No rank is done before that, and any is after."},
    ENDPOINT_OPTION(rank_settings,
                    " Without --rank, $LOCAL_RANK or $SLURM_LOCALID is added to the port."),
    CREDENTIAL_OPTIONS(rank_settings),
    {"private", KEY_FLAG, SETTING(is_private),
     .help =
         "Links to the other stages are without TLS, even with a certificate for the services."},
    {"serve", KEY_FLAG, SETTING(serves),
     .help = "Offers the stage to other programs over gRPC, in place of training it on the job's "
             "data. The options from here on are for this."},
    {"listen", KEY_TEXT, SETTING(serving.listen), "127.0.0.1:7080",
     .help = "HOST:PORT. Port 0 takes a free one."},
    {"frozen", KEY_FLAG, SETTING(serving.is_frozen),
     .help = "Nothing changes the module's weights or buffers."},
    {"min-batch", KEY_INTEGER, SETTING(serving.min_batch), "1", "[1, 1048576]",
     .help = "Rows that a batch waits for."},
    {"max-batch", KEY_INTEGER, SETTING(serving.max_batch), "1024", "[1, 1048576]",
     .help = "The most rows in a batch, and so in a call."},
    {"batch-wait", KEY_NUMBER, SETTING(serving.batch_wait), "0.01", "[0, 1e9]",
     .help = "Seconds after which a call goes in a batch that is smaller than --min-batch."},
    {"max-queue", KEY_INTEGER, SETTING(serving.max_queue), "256", "[1, 1000]",
     .help = "The most calls under way. More are refused."},
    {"max-kept", KEY_TEXT, SETTING(max_kept), "1G",
     .help = "The most memory for what Backward calls need of their Forward."},
    {"lease", KEY_NUMBER, SETTING(serving.lease), "600", "(0, 1e9]",
     .help = "Seconds for which a Forward waits for its Backward."},
    {"read-token-file", KEY_TEXT, SETTING(read_token_file),
     .help = "A file with a second token, whose holders cannot train the module. By default "
             "$WEIGHPOINT_READ_TOKEN_FILE."},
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
                                   .patience_seconds = settings->patience,
                                   .handover_seconds = settings->handover};
  if (!launcher_place(settings->rank, &self->options, error)) return false;
  if (settings->serves && !self->plan.service_count)
    self->store = memory_format("%s/served%d", self->plan.out, self->options.rank);
  log_set_source("%s", job_rank_name(&self->plan, self->options.rank).text);
  return true;
}

bool rank_show_metrics(rank *self, status *error) {
  const rank_settings *settings = &self->settings;
  if (settings->metrics && !settings->serves) page_add_source(vitals_write, self);
  int offset = settings->rank < 0 ? launcher_local_rank() : 0;
  return endpoint_start(&self->watched, settings->metrics, offset, error);
}

bool rank_check_services(const rank *self, status *error) {
  return self->plan.service_count > 0 || self->settings.serves ||
         status_fail(error, STATUS_INVALID,
                     "a worker needs the job's 'services', such as services=127.0.0.1:7070; "
                     "`weighpoint train` starts a service of its own");
}

static outcome train(rank *self, status *error) {
  const job *plan = &self->plan;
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

outcome rank_run(rank *self, workload *work, status *error) {
  self->options.work = work;
  catch_stop_signals();
  done_file ending = {self->settings.done_file, &stop_requested};
  if (done_file_exists(&ending)) return OUTCOME_DONE;
  if (!done_file_watch(&ending, error)) return OUTCOME_FAILED;
  outcome result =
      done_file_end(&ending, train(self, error), worker_is_writer(&self->options), error);
  if (result == OUTCOME_STOPPED) outcome_set_stop_status((int)self->settings.stop_status);
  return result;
}

outcome rank_serve(rank *self, workload *work, const serving_schema *schema, status *error) {
  self->options.work = work;
  // Its store has no other job, and a folder that is renamed keeps its component.
  if (self->store) self->plan.name = "module";
  catch_stop_signals();
  serving_options options = {&self->options, &self->settings.serving, schema, self->store != NULL};
  return serving_run(&options, error) ? OUTCOME_DONE : OUTCOME_FAILED;
}

static bool refuse_serving_options(const arguments *given, status *error) {
  const key *entry = rank_options;
  while (strcmp(entry->name, "serve") != 0) entry++;
  for (entry++; entry->name; entry++) {
    if (json_object_get(given->options, entry->name))
      return status_fail(error, STATUS_INVALID, "--%s needs --serve", entry->name);
  }
  return true;
}

static bool read_serving(rank_settings *settings, status *error) {
  serving_settings *serving = &settings->serving;
  address_parts parts;
  if (!address_split(serving->listen, &parts)) {
    return status_fail(error, STATUS_INVALID, "--listen must be HOST:PORT, not '%s'",
                       serving->listen);
  }
  if (serving->min_batch > serving->max_batch)
    return status_fail(error, STATUS_INVALID, "--min-batch cannot be more than --max-batch");
  rpc_credentials *own = &settings->credentials;
  return arguments_read_size("--max-kept", settings->max_kept, &serving->max_kept_bytes, error) &&
         rpc_credentials_load(own, &settings->files, error) &&
         rpc_credentials_load_reader(own, settings->read_token_file, error) &&
         rpc_credentials_check_server(own, parts.host, error);
}

// Without a certificate a stage cannot listen with TLS, so it does not expect that of the others.
static bool read_credentials(rank_settings *settings, status *error) {
  rpc_credentials *all = &settings->credentials;
  if (!rpc_credentials_load(all, &settings->files, error)) return false;
  rpc_credentials plain = {.token = all->token, .insecure = all->insecure};
  settings->for_links = all->certificate && !settings->is_private ? *all : plain;
  return rpc_credentials_check_server(&settings->for_links, settings->host, error);
}

// Kubernetes gives a pod's IPv6 address without the brackets that it needs before a port.
static void bracket_host(rank_settings *settings) {
  if (inet_pton(AF_INET6, settings->host, &(struct in6_addr){0}) != 1) return;
  snprintf(settings->bracketed_host, sizeof settings->bracketed_host, "[%s]", settings->host);
  settings->host = settings->bracketed_host;
}

bool rank_read(const arguments *given, rank *self, status *error) {
  job_words words = arguments_job_words(given);
  if (!keys_read(rank_options, given->options, "--", &self->settings, error)) return false;
  if (!endpoint_check(self->settings.metrics, error)) return false;
  bracket_host(&self->settings);
  if (self->settings.serves) {
    return read_serving(&self->settings, error) &&
           job_read_served(words.path, words.overrides, words.override_count, &self->plan, error);
  }
  if (!refuse_serving_options(given, error) ||
      !job_read(words.path, words.overrides, words.override_count, &self->plan, error)) {
    return false;
  }
  if (self->plan.mirror) {
    return status_fail(error, STATUS_INVALID,
                       "mirror is only for `train`: name `services`, and start them with --mirror");
  }
  if (self->plan.service_uses_gpu) {
    return status_fail(error, STATUS_INVALID,
                       "service_device is only for `train`: name `services`, and start them with "
                       "--device cuda");
  }
  // A job's own service is private, and asks for none.
  if (self->plan.service_count == 0) self->settings.files = (rpc_credential_files){"", "", "", ""};
  return read_credentials(&self->settings, error);
}

void rank_clear(rank *self) {
  endpoint_stop(self->watched);
  page_remove_sources(self);
  free(self->store);
  job_clear(&self->plan);
  rpc_credentials_clear(&self->settings.credentials);
}
