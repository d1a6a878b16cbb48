#include "services/parameter/service.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/update.h"
#include "services/base/files.h"
#include "services/base/log.h"
#include "services/base/machine.h"
#include "services/base/memory.h"
#include "services/base/random.h"
#include "services/base/thread.h"
#include "services/parameter/commit.h"
#include "services/parameter/donor.h"
#include "services/parameter/follower.h"
#include "services/parameter/gauges.h"
#include "services/parameter/handlers.h"
#include "services/parameter/leader.h"
#include "services/parameter/load.h"
#include "services/parameter/logbook.h"
#include "services/parameter/meeting.h"
#include "services/parameter/mirror.h"
#include "services/parameter/readers.h"
#include "services/parameter/shelf.h"
#include "services/parameter/startup.h"
#include "services/rpc/health.h"
#include "services/rpc/port.h"
#include "services/rpc/reflection.h"

#define CAUGHT_UP_FILE "CAUGHT_UP"

static const double TIDY_SECONDS = 0.5;
// Within the 30 seconds that Kubernetes and Slurm give a process by default.
static const double DEFAULT_GRACE_SECONDS = 20;
static const double SPARE_BUFFER_SECONDS = 10;

enum { READERS = 8, OVERHEAD_BYTES = 256 << 20 };

struct service {
  catalog components;
  handlers handlers;
  donor donor;
  gauges gauges;
  follower *follower;
  mirror *mirror;
  meetings *meetings;
  rpc_service *offered;  // ends with {0}
  rpc_server *server;
  atomic_bool *is_ready;
  double grace_seconds;

  pthread_t housekeeper;
  pthread_mutex_t lock;
  pthread_cond_t stop_signal;
  bool has_housekeeper, stopping;
};

static void tidy(component *each, void *unused) {
  (void)unused;
  component_expire(each);
  status error;
  if (!commit_if_due(each, false, &error) && error.code != STATUS_NOT_FOUND) {
    log_warning("cannot commit '%s': %s", each->name, error.message);
  }
  logbook_sweep(each, &error);  // what a failure leaves is taken by the next
}

static void keep_ready(component *each, void *unused) {
  (void)unused;
  component_keep_ready(each);
}

static void *keep_house(void *context) {
  service *self = context;
  pthread_mutex_lock(&self->lock);
  while (!self->stopping) {
    pthread_mutex_unlock(&self->lock);
    catalog_each(&self->components, tidy, NULL);
    store_tidy(self->components.shared.disk);
    keepers_expire(&self->components.shared.keepers);
    catalog_each(&self->components, keep_ready, NULL);
    buffer_trim(SPARE_BUFFER_SECONDS);
    buffer_trim_to(self->components.shared.room.memory_bytes);
    pthread_mutex_lock(&self->lock);
    if (!self->stopping) clock_wait(&self->stop_signal, &self->lock, TIDY_SECONDS);
  }
  pthread_mutex_unlock(&self->lock);
  return NULL;
}

static rpc_server *start_server(service *self, const service_options *options, status *error) {
  enum { COUNT = 5 };
  rpc_service *all = self->offered = memory_new(rpc_service, COUNT + 1);
  all[0] = handlers_service(&self->handlers);
  all[1] = meetings_service(self->meetings);
  all[2] = health_service(all);
  all[3] = reflection_service(all);
  all[4] = reflection_alpha_service(all);
  // What services ask of each other is not part of the API, and is not listed. Readers' methods
  // are listed with the rest of Parameters.
  rpc_service served[COUNT + 3] = {donor_service(&self->donor), leader_service(&self->components),
                                   readers_service(&self->components)};
  for (size_t i = 0; i < COUNT; i++) served[i + 3] = all[i];
  return rpc_server_start(options->listen, options->credentials, served, ARRAY_LENGTH(served),
                          error);
}

static size_t default_memory(void) {
  size_t all = machine_memory_bytes();
  return (all - MINIMUM(all, OVERHEAD_BYTES)) / 4 * 3;
}

// The store's folder must exist.
static bool check_apart(const char *data, const char *copy, status *error) {
  bool is_new = !files_exist(copy);
  if (!files_make_folder(copy, error)) return status_wrap(error, "the mirror");
  char *outer = realpath(data, NULL);
  char *inner = realpath(copy, NULL);
  size_t length = outer ? strlen(outer) : 0;
  bool is_inside =
      outer && inner && !strncmp(inner, outer, length) && (inner[length] == '/' || !inner[length]);
  free(outer);
  free(inner);
  if (is_inside && is_new) rmdir(copy);
  return !is_inside ||
         status_fail(error, STATUS_INVALID, "the mirror '%s' must lie outside the store", copy);
}

static bool open_gpu(pager *room, const size_t *budget, status *error) {
  room->gpu = cuda_open_accelerator(0, error);
  if (!room->gpu) return status_wrap(error, "the service cannot step on a GPU");
  room->gpu_bytes = budget ? *budget : room->gpu->memory_bytes / 2;
  log_line("steps run on %s, which keeps up to %zu MiB of state", room->gpu->name,
           room->gpu_bytes >> 20);
  return true;
}

// A file says that the store has had all, so that a load which is cut off leaves it a new one.
static bool load_from_peers(service *self, const service_options *options, status *error) {
  char *mark = memory_format("%s/" CAUGHT_UP_FILE, options->data);
  waiter starter = {options->is_stopped, options->context};
  load_sources sources = {options->peers, options->peer_count,
                          options->leads_peers && !files_exist(mark),
                          options->is_stopped ? &starter : NULL};
  bool ok = (!sources.count || load_all(&self->components, &sources, error)) &&
            (!sources.needs_all || files_replace(mark, "", 0, error));
  free(mark);
  return ok;
}

static bool open_parts(service *self, const service_options *options, status *error) {
  // Before the store is created or read, which can take long.
  if (!port_check_free(options->listen, error)) return false;
  if (options->mirror && store_exists(options->mirror)) {
    return status_fail(error, STATUS_INVALID, "'%s' is a store, and cannot be a mirror too",
                       options->mirror);
  }
  resources *shared = &self->components.shared;
  if (options->uses_gpu && !open_gpu(&shared->room, options->gpu_bytes, error)) return false;
  shared->credentials = rpc_credentials_copy(options->peer_credentials);
  shared->threads = pool_create(options->threads);
  shared->room.readers = pool_create(READERS);
  shared->room.memory_bytes = options->memory_bytes ? options->memory_bytes : default_memory();
  shared->room.leaves_moments = options->takes_no_steps;
  shared->identity = random_identifier();
  if (options->follow) {
    shared->leader = memory_string(options->follow);
    status_set(&shared->leader_error, STATUS_OK, "it has not answered yet");
  }
  store *disk = store_open(options->data, error);
  if (!disk || !startup_load(&self->components, disk, error)) return false;
  if (options->mirror) {
    if (!check_apart(options->data, options->mirror, error)) return false;
    self->mirror = mirror_start(&self->components, options->mirror, error);
    if (!self->mirror) return false;
  }
  if (!load_from_peers(self, options, error)) return false;
  self->donor.components = &self->components;
  self->handlers = (handlers){&self->components, region_registry_start(error)};
  if (!self->handlers.regions) return false;
  self->meetings = meetings_create();
  self->gauges = (gauges){&self->components, memory_string(options->data)};
  page_add_source(gauges_write, &self->gauges);
  self->server = start_server(self, options, error);
  if (self->server) rpc_server_limit_buffers(self->server, shared->room.memory_bytes / 8);
  self->has_housekeeper = self->server && thread_start(&self->housekeeper, keep_house, self, error);
  return self->has_housekeeper;
}

static bool become_ready(service *self, const service_options *options, status *error) {
  self->is_ready = options->is_ready;
  if (options->follow) {
    self->follower =
        follower_start(&self->components, service_address(self), self->is_ready, error);
    return self->follower != NULL;
  }
  if (self->is_ready) *self->is_ready = true;
  return true;
}

bool service_has_store(const char *folder) { return store_exists(folder); }

// A job that is being cut anew may for a moment have only its copy, under `JOB~recut/`.
static bool is_of_job(const char *name, const char *job) {
  return !strncmp(name, job, strlen(job)) && strspn(name + strlen(job), "/~") > 0;
}

bool service_has_mirror(const char *folder, const char *job) {
  shelf files = {folder};
  bool is_read = files_exist(folder) && shelf_read(&files, &(status){0});
  bool has_any = false;
  for (size_t i = 0; is_read && i < files.index->n_components; i++) {
    has_any |= !job || is_of_job(files.index->components[i]->component, job);
  }
  shelf_clear(&files);
  return has_any;
}

service *service_start(const service_options *options, status *error) {
  service *self = memory_new(service, 1);
  self->grace_seconds = options->grace_seconds > 0 ? options->grace_seconds : DEFAULT_GRACE_SECONDS;
  if (open_parts(self, options, error) && become_ready(self, options, error)) return self;
  status ignored;
  service_stop(self, &ignored);
  return NULL;
}

const char *service_address(const service *self) { return rpc_server_address(self->server); }

static void commit_last(component *each, void *first_error) {
  status error;
  bool ok = commit_if_due(each, true, &error) && logbook_sweep(each, &error);
  if (ok) commit_seal(each);
  if (ok || ((status *)first_error)->code) return;
  status_add_context(&error, "cannot commit '%s'", each->name);
  *(status *)first_error = error;
}

bool service_stop(service *self, status *error) {
  page_remove_sources(&self->gauges);
  free(self->gauges.folder);
  follower_stop(self->follower);
  if (self->is_ready) *self->is_ready = false;
  if (self->server) meetings_dismiss(self->meetings, self->grace_seconds);
  rpc_server_stop(self->server, 0);
  pthread_mutex_lock(&self->lock);
  self->stopping = true;
  pthread_cond_signal(&self->stop_signal);
  pthread_mutex_unlock(&self->lock);
  if (self->has_housekeeper) pthread_join(self->housekeeper, NULL);

  error->code = STATUS_OK;
  catalog_each(&self->components, commit_last, error);
  status late;
  if (!mirror_stop(self->mirror, &late) && !error->code) *error = late;
  startup_clear(&self->components);
  meetings_destroy(self->meetings);
  region_registry_stop(self->handlers.regions);
  free(self->components.shared.leader);
  store_close(self->components.shared.disk);
  accelerator *gpu = self->components.shared.room.gpu;
  if (gpu) gpu->table->destroy(gpu);
  pool_destroy(self->components.shared.threads);
  pool_destroy(self->components.shared.room.readers);
  rpc_credentials_clear(&self->components.shared.credentials);
  free(self->offered);
  free(self);
  buffer_trim(0);
  return error->code == STATUS_OK;
}
