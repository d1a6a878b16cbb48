#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/address.h"
#include "services/base/files.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/cli/arguments.h"
#include "services/cli/connection.h"
#include "services/cli/credentials.h"
#include "services/cli/outcome.h"
#include "services/cli/serve_role.h"
#include "services/cli/signals.h"
#include "services/monitor/endpoint.h"
#include "services/parameter/service.h"
#include "services/rpc/health.h"

typedef struct serve_settings {
  const char *data, *listen, *health, *memory, *device_memory, *metrics;
  const char *read_token_file;
  int device;  // 1 for cuda
  size_t device_bytes;
  serve_role role;
  int64_t threads;
  double grace;
  bool is_private, until_stdin_closes;
  rpc_credential_files files;
  rpc_credentials credentials;
} serve_settings;

#define SETTING(field) offsetof(serve_settings, field)

static const key serve_options[] = {
    {"data", KEY_TEXT, SETTING(data), .help = "The folder of the service's store. Required."},
    {"listen", KEY_TEXT, SETTING(listen), "127.0.0.1:7070",
     .help = "HOST:PORT. Port 0 takes a free one."},
    {"peers", KEY_TEXT, SETTING(role.peers),
     .help = "HOST:PORT,HOST:PORT,... Before it answers calls, it loads the components that these "
             "services have and that it lacks or has at an older version."},
    {"follow", KEY_TEXT, SETTING(role.follow),
     .help = "HOST:PORT. Makes this a replica of that service: it keeps a copy of its components, "
             "serves reads and refuses writes."},
    {"members", KEY_TEXT, SETTING(role.members),
     .help =
         "HOST:PORT,HOST:PORT,... A service and its replicas, in place of --peers and --follow. "
         "With a new store, the first waits for all the others and loads what they have."},
    {"member", KEY_INTEGER, SETTING(role.member), .range = "[0, inf)",
     .help = "Which of the --members this is, from 0."},
    {"health", KEY_TEXT, SETTING(health),
     .help = "HOST:PORT, without TLS, for gRPC probes: it answers only the health checks "
             "'liveness' and 'readiness', also while the service loads."},
    {"mirror", KEY_TEXT, SETTING(role.mirror),
     .help = "A second folder, such as a mounted bucket, to which commits are copied. Components "
             "that it has and the store never had are restored from it."},
    {"memory", KEY_TEXT, SETTING(memory), "0",
     .help = "A size such as 8G. Past it, stashes, gradients and state lie in the store. 0 is "
             "three quarters of what the machine or the cgroup has."},
    {"grace", KEY_NUMBER, SETTING(grace), .range = "(0, 1e9]",
     .help = "Seconds that its jobs get to commit after SIGINT or SIGTERM. By default 20."},
    {"threads", KEY_INTEGER, SETTING(threads), "0", "[0, 1024]",
     .help = "Threads for steps. 0 is one for each processor."},
    ENDPOINT_OPTION(serve_settings, ""),
    {"device", KEY_CHOICE, SETTING(device), "cpu",
     .choices = (const char *const[]){"cpu", "cuda", NULL},
     .help = "With cuda, states that fit stay and step on the first GPU, and Muon runs there in "
             "any case."},
    {"device-memory", KEY_TEXT, SETTING(device_memory),
     .help = "A size such as 20G: the most state that stays on the GPU. 0 keeps none there. By "
             "default half of its memory."},
    CREDENTIAL_OPTIONS(serve_settings),
    {"read-token-file", KEY_TEXT, SETTING(read_token_file),
     .help = "A file with a second token, whose holders may only read. By default "
             "$WEIGHPOINT_READ_TOKEN_FILE."},
    {"private", KEY_FLAG, SETTING(is_private),
     .help = "Listens on loopback without TLS or a token, whatever the environment gives."},
    {"until-stdin-closes", KEY_FLAG, SETTING(until_stdin_closes),
     .help = "Stops when standard input ends, so that the service ends with its parent."},
    {NULL},
};

static bool check_listen(serve_settings *settings, status *error) {
  address_parts parts;
  if (!address_split(settings->listen, &parts)) {
    return status_fail(error, STATUS_INVALID, "--listen must be HOST:PORT, not '%s'",
                       settings->listen);
  }
  rpc_credentials *own = &settings->credentials;
  if (settings->is_private) {
    // They are only for calls to peers, which most private services never make.
    if (!rpc_credentials_load(own, &settings->files, error)) {
      log_warning("peers are called without credentials: %s", error->message);
      rpc_credentials_clear(own);
    }
    return address_is_loopback(parts.host) ||
           status_fail(error, STATUS_INVALID, "--private is for loopback, not '%s'", parts.host);
  }
  return rpc_credentials_load(own, &settings->files, error) &&
         rpc_credentials_load_reader(own, settings->read_token_file, error) &&
         rpc_credentials_check_server(own, parts.host, error);
}

// Whoever writes 8 or 8192 does not mean bytes, and would step at the disk's speed.
static bool read_memory(const char *option, const char *text, size_t *bytes, status *error) {
  if (!arguments_read_size(option, text, bytes, error)) return false;
  bool has_unit = text[strspn(text, "0123456789.")];
  return has_unit || *bytes == 0 || *bytes >= 1 << 20 ||
         status_fail(error, STATUS_INVALID, "%s needs a unit, as in %sG or %sM", option, text,
                     text);
}

static bool read_device(serve_settings *settings, service_options *options, status *error) {
  options->uses_gpu = settings->device != 0;
  if (!settings->device_memory) return true;
  if (!options->uses_gpu)
    return status_fail(error, STATUS_INVALID, "--device-memory needs --device cuda");
  options->gpu_bytes = &settings->device_bytes;
  return read_memory("--device-memory", settings->device_memory, &settings->device_bytes, error);
}

static bool read_options(const arguments *given, serve_settings *settings, service_options *options,
                         status *error) {
  if (!keys_read(serve_options, given->options, "--", settings, error)) return false;
  if (!settings->data) {
    return status_fail(error, STATUS_INVALID, "serve needs --data DIR, the folder for its store");
  }
  *options = (service_options){.data = settings->data,
                               .listen = settings->listen,
                               .threads = (int)settings->threads,
                               .grace_seconds = settings->grace,
                               .credentials = settings->is_private ? NULL : &settings->credentials,
                               .peer_credentials = &settings->credentials};
  if (settings->health && !address_split(settings->health, &(address_parts){0})) {
    return status_fail(error, STATUS_INVALID, "--health must be HOST:PORT, not '%s'",
                       settings->health);
  }
  return endpoint_check(settings->metrics, error) && check_listen(settings, error) &&
         serve_role_apply(&settings->role, options, error) &&
         read_memory("--memory", settings->memory, &options->memory_bytes, error) &&
         read_device(settings, options, error);
}

static void announce(const char *where) {
  status ready = {0};
  status_set(&ready, STATUS_OK, "%s", where);
  if (outcome_send(OUTCOME_DONE, &ready)) return;
  printf("listening on %s\n", where);
  fflush(stdout);
}

static void await_stop(int signals, bool watch_input) {
  struct pollfd sources[] = {{signals, POLLIN}, {watch_input ? STDIN_FILENO : -1, POLLIN}};
  char ignored[256];
  for (;;) {
    if (poll(sources, ARRAY_LENGTH(sources), -1) < 0) continue;
    if (sources[0].revents || read(STDIN_FILENO, ignored, sizeof ignored) <= 0) return;
  }
}

// With a NULL address, or for a service that is not private, it removes the file.
static void leave_address(const serve_settings *settings, const char *address) {
  char *path = memory_format("%s/" CONNECTION_ADDRESS_FILE, settings->data);
  unlink(path);
  status harmless;  // the folder then stands for its service no more
  if (address && settings->is_private) files_replace(path, address, strlen(address), &harmless);
  free(path);
}

static bool has_signal(void *signals) {
  return poll(&(struct pollfd){*(int *)signals, POLLIN}, 1, 0) > 0;
}

static outcome run(const serve_settings *settings, service_options options, status *error) {
  log_set_source("service");
  int signals = signals_open((const int[]){SIGINT, SIGTERM, 0}, error);
  if (signals < 0) return OUTCOME_FAILED;
  atomic_bool is_ready = false;
  options.is_ready = &is_ready;
  options.is_stopped = has_signal;
  options.context = &signals;
  endpoint *watched;
  rpc_server *probes = NULL;
  bool is_open = endpoint_start(&watched, settings->metrics, 0, error);
  if (is_open && settings->health) {
    probes = health_start_probes(settings->health, &is_ready, error);
    is_open = probes != NULL;
  }
  service *running = is_open ? service_start(&options, error) : NULL;
  if (!running && has_signal(&signals)) status_add_context(error, "stopped before it was ready");
  if (running) {
    leave_address(settings, service_address(running));
    announce(service_address(running));
    await_stop(signals, settings->until_stdin_closes);
    leave_address(settings, NULL);
  }
  endpoint_stop(watched);
  close(signals);
  bool ok = running && service_stop(running, error);
  rpc_server_stop(probes, 0);
  return ok ? OUTCOME_DONE : OUTCOME_FAILED;
}

static outcome serve(const arguments *given, status *error) {
  serve_settings settings = {0};
  service_options options = {0};
  bool ok = read_options(given, &settings, &options, error);
  outcome result = ok ? run(&settings, options, error) : OUTCOME_WRONG_USAGE;
  serve_role_clear(&settings.role);
  rpc_credentials_clear(&settings.credentials);
  return result;
}

static const command_example examples[] = {
    {"A service for this machine", "--data store --memory 8G"},
    {"Its replica", "--data copy --listen 127.0.0.1:7071 --follow 127.0.0.1:7070"},
    {"A service for other machines",
     "--data store --listen 0.0.0.0:7070 --tls-cert host.pem --tls-key host.key --token-file "
     "token"},
    {NULL},
};

const command serve_command = {
    .name = "serve",
    .usage = "--data DIR [OPTION ...]",
    .summary = "runs a parameter service",
    .details =
        "Runs a parameter service. It prints 'listening on HOST:PORT' once it is ready. On SIGINT "
        "or SIGTERM it commits and ends.",
    .options = serve_options,
    .examples = examples,
    .run = serve,
};
