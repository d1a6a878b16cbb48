#include "services/parameter/follower.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/thread.h"
#include "services/parameter/copy.h"
#include "services/rpc/channel.h"
#include "services/rpc/message.h"

enum { MOST_TRIES = 8 };  // at a component whose records keep being replaced
static const double RECONNECT_SECONDS = 0.2;
static const double RETRY_SECONDS = 2;

struct follower {
  catalog *components;
  char *own_address;
  rpc_channel *channel;
  pthread_t thread;
  atomic_bool is_stopping;
  atomic_bool *is_ready;
  bool has_caught_up;

  rpc_call *call;         // Compare
  PbInventories *failed;  // the last round's answer, with its `problem`s filled in
};

static bool is_stopping(void *context) { return ((follower *)context)->is_stopping; }

static rpc_call *start_call(follower *self, const char *method) {
  rpc_limits limits = {.interrupted = is_stopping, .context = self};
  return rpc_start(self->channel, &pb_replicas__descriptor, method, &limits);
}

// Sets what `status` shows, and logs it if it is new. "" is no trouble.
static void set_trouble(const follower *self, const char *trouble) {
  resources *shared = &self->components->shared;
  if (self->is_stopping) return;
  pthread_mutex_lock(&self->components->lock);
  bool is_new = strcmp(shared->leader_error.message, trouble) != 0;
  status_set(&shared->leader_error, STATUS_OK, "%s", trouble);
  pthread_mutex_unlock(&self->components->lock);
  if (!is_new) return;
  log_at(*trouble ? LOG_WARNING : LOG_INFO, "following %s%s%s", shared->leader,
         *trouble ? ": " : "", trouble);
}

static void show_readiness(const follower *self, bool has_leader) {
  if (self->is_ready && !self->is_stopping) *self->is_ready = self->has_caught_up || !has_leader;
}

static bool receive_pieces(void *call, rpc_data pieces, status *error) {
  return rpc_receive_data(call, pieces, error);
}

static bool fetch(void *context, const parcel_order *order, stored_record *result, status *error) {
  follower *self = context;
  PbOrigin name = origin_to_message(order->name);
  rpc_call *call = start_call(self, "Fetch");
  bool ok = rpc_send(call, &name.base, (rpc_data){0}, true, error) &&
            parcel_store((parcel_stream){receive_pieces, call}, order,
                         &self->components->shared.room, result, error);
  rpc_close(call);
  return ok;
}

static void set_problem(PbInventory *target, const char *problem) {
  if (*target->problem) free(target->problem);
  target->problem = memory_string(problem);
}

// NULL on failure.
static PbCompareResponse *compare(const follower *self, bool wait, status *error) {
  PbCompareRequest request = PB_COMPARE_REQUEST__INIT;
  request.replica = self->own_address;
  request.service = self->components->shared.identity;
  request.held = inventory_of_copies(self->components);
  request.wait = wait;
  for (size_t i = 0; self->failed && i < request.held->n_components; i++) {
    const PbInventory *last = inventory_find(self->failed, request.held->components[i]->component);
    if (last && *last->problem) set_problem(request.held->components[i], last->problem);
  }
  PbCompareResponse *response = NULL;
  bool ok = rpc_send(self->call, &request.base, (rpc_data){0}, false, error) &&
            rpc_receive(self->call, &pb_compare_response__descriptor, (void *)&response, error) &&
            inventory_check(response->wanted, error);
  rpc_free(request.held);
  if (!ok) rpc_free(response);
  return ok ? response : NULL;
}

static bool is_to_copy(const PbInventory *wanted) {
  return wanted && wanted->n_commits && !wanted->unrelated;
}

// Afterwards *wanted is the inventory that the component was brought to.
static bool update(follower *self, PbInventory **wanted, uint64_t epoch, status *error) {
  copier progress = {self->components, fetch, self, epoch};
  bool ok = copy_update(&progress, *wanted, error);
  for (int tries = 1; !ok && error->code == STATUS_NOT_FOUND && tries < MOST_TRIES; tries++) {
    PbCompareResponse *newer = compare(self, false, error);
    const PbInventory *found = newer ? inventory_find(newer->wanted, (*wanted)->component) : NULL;
    if (is_to_copy(found)) {
      rpc_free(*wanted);
      *wanted = rpc_copy(found);
      ok = copy_update(&progress, *wanted, error);
    }
    rpc_free(newer);
  }
  while (!copy_abandon(&progress) && !self->is_stopping) {
    set_trouble(self, "the replica's own store takes no writes");
    thread_rest(RETRY_SECONDS, &self->is_stopping);
  }
  history_clear(&progress.fetched);
  return ok;
}

// A job's components have names that are equal up to their last slash.
static size_t group_length(const char *name) {
  const char *slash = strrchr(name, '/');
  return slash ? (size_t)(slash - name) : strlen(name);
}

static bool has_failed_sibling(const PbInventories *all, const char *name) {
  size_t length = group_length(name);
  for (size_t i = 0; i < all->n_components; i++) {
    const char *other = all->components[i]->component;
    bool is_sibling = group_length(other) == length && !strncmp(other, name, length);
    if (is_sibling && *all->components[i]->problem) return true;
  }
  return false;
}

// Nothing is released until all has come, so that a job's components always share a commit.
// Returns whether to try again at once.
static bool catch_up(follower *self, PbInventories *all, uint64_t epoch) {
  status trouble = {0};
  status error;
  bool may_hurry = true;
  bool has_all = true;
  size_t unrelated = 0;
  for (size_t i = 0; i < all->n_components && !self->is_stopping; i++) {
    PbInventory **each = &all->components[i];
    if ((*each)->unrelated) {
      status_set(&trouble, STATUS_CONFLICT, "'%s' is kept as it is, since that service %s",
                 (*each)->component,
                 (*each)->n_commits ? "has an older or another one" : "has lost it");
      if (unrelated++) status_add_context(&trouble, "%zu components are not followed", unrelated);
    }
    if (!is_to_copy(*each) || update(self, each, epoch, &error)) continue;
    set_problem(*each, error.message);
    has_all = false;
    if (error.code == STATUS_NOT_FOUND) continue;
    may_hurry &= error.code == STATUS_UNAVAILABLE;
    status_set(&trouble, error.code, "cannot copy '%s': %s", (*each)->component, error.message);
  }
  for (size_t i = 0; i < all->n_components && !self->is_stopping; i++) {
    const PbInventory *each = all->components[i];
    if (each->unrelated || has_failed_sibling(all, each->component)) continue;
    if (copy_release(self->components, each, &error)) continue;
    status_set(&trouble, error.code, "cannot release '%s': %s", each->component, error.message);
  }
  set_trouble(self, trouble.message);
  self->has_caught_up |= has_all && !unrelated;
  show_readiness(self, true);
  return may_hurry;
}

static void *follow(void *context) {
  follower *self = context;
  while (!self->is_stopping) {
    if (!self->call) self->call = start_call(self, "Compare");
    status error;
    PbCompareResponse *response = compare(self, true, &error);
    show_readiness(self, response != NULL);
    if (response) {
      if (!catch_up(self, response->wanted, response->epoch))
        thread_rest(RETRY_SECONDS, &self->is_stopping);
      rpc_free(self->failed);
      self->failed = response->wanted;
      response->wanted = NULL;
      rpc_free(response);
    } else {
      set_trouble(self, error.code == STATUS_UNAVAILABLE ? "it cannot be reached" : error.message);
      rpc_close(self->call);
      self->call = NULL;
      thread_rest(RECONNECT_SECONDS, &self->is_stopping);
    }
  }
  return NULL;
}

static void destroy(follower *self) {
  rpc_close(self->call);
  rpc_channel_destroy(self->channel);
  rpc_free(self->failed);
  free(self->own_address);
  free(self);
}

// Replicas that listen on all their addresses would otherwise have one name.
static char *name_for_others(const char *address) {
  char host[HOST_NAME_MAX + 1];
  bool is_any = !strncmp(address, "0.0.0.0:", 8) || !strncmp(address, "[::]:", 5);
  if (!is_any || gethostname(host, sizeof host)) return memory_string(address);
  return memory_format("%s%s", host, strrchr(address, ':'));
}

follower *follower_start(catalog *components, const char *own_address, atomic_bool *is_ready,
                         status *error) {
  resources *shared = &components->shared;
  follower *self = memory_new(follower, 1);
  self->components = components;
  self->own_address = name_for_others(own_address);
  self->is_ready = is_ready;
  self->channel = rpc_channel_create(shared->leader, &shared->credentials);
  if (thread_start(&self->thread, follow, self, error)) return self;
  destroy(self);
  return NULL;
}

void follower_stop(follower *self) {
  if (!self) return;
  self->is_stopping = true;
  pthread_join(self->thread, NULL);
  destroy(self);
}
