#include "services/worker/links/routes.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/address.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/worker/links/route_setup.h"

struct routes {
  const team *team;
  const rpc_credentials *credentials;
  bool has_met;
  queue turn;
  route ends[ROUTE_NAMES];
};

void routes_prepare_process(const char *host) {
  // The first would give all communicators one address, and the second would make their calls wait.
  unsetenv("NCCL_COMM_ID");
  unsetenv("NCCL_COMM_BLOCKING");
  setenv("NCCL_RAS_ENABLE", "0", false);  // a port for diagnostics, which anyone may call
  if (address_is_loopback(host)) setenv("NCCL_SOCKET_IFNAME", "=lo", true);
}

routes *routes_create(const team *owner, const rpc_credentials *credentials) {
  routes *self = memory_new(routes, 1);
  *self = (routes){owner, credentials, .turn.crew = owner->crew};
  queue_put(&self->turn, &self->turn);
  int stages = (int)owner->job->stages;
  int previous = owner->stage > 0 ? owner->rank - 1 : -1;
  int next = owner->stage + 1 < stages ? owner->rank + 1 : -1;
  const struct {
    int partner;
    bool is_sender;
  } places[ROUTE_NAMES] = {
      [ROUTE_FROM_PREVIOUS] = {previous, false},
      [ROUTE_TO_PREVIOUS] = {previous, true},
      [ROUTE_TO_NEXT] = {next, true},
      [ROUTE_FROM_NEXT] = {next, false},
      [ROUTE_FROM_REPLICA] = {owner->replica > 0 ? owner->rank - stages : -1, false},
      [ROUTE_TO_REPLICA] = {owner->replica + 1 < owner->job->replicas ? owner->rank + stages : -1,
                            true},
  };
  for (route_name name = 0; name < ROUTE_NAMES; name++) {
    self->ends[name] = (route){owner, places[name].partner, places[name].is_sender, &self->turn,
                               .inbox.crew = owner->crew};
  }
  return self;
}

static route *identify(routes *self, const PbRouteSignal__Hello *hello, status *error) {
  crew *threads = self->team->crew;
  route *found = NULL;
  pthread_mutex_lock(&threads->lock);
  bool ok = true;
  while (ok && !self->has_met) ok = crew_wait(threads, error);
  for (route *each = self->ends; ok && hello && each < self->ends + ROUTE_NAMES; each++) {
    if (hello->generation != self->team->generation || (int64_t)hello->rank != each->partner ||
        !hello->is_sender == !each->is_sender || each->has_caller) {
      continue;
    }
    each->has_caller = true;
    found = each;
  }
  pthread_mutex_unlock(&threads->lock);
  if (ok && !found)
    status_set(error, STATUS_CONFLICT, "rank %d expects no such route", self->team->rank);
  return found;
}

static bool serve_signal(void *context, rpc_call *call, const void *request, status *error) {
  route *end = identify(context, ((const PbRouteSignal *)request)->hello, error);
  return end && route_listen(end, call, error);
}

rpc_service routes_service(routes *self) {
  static const rpc_method methods[] = {{"Signal", serve_signal}, {0}};
  return (rpc_service){&pb_routes__descriptor, methods, self};
}

void routes_meet(routes *self, char *const *addresses) {
  for (route *each = self->ends; each < self->ends + ROUTE_NAMES; each++) {
    if (each->partner >= 0)
      each->channel = rpc_channel_create(addresses[each->partner], self->credentials);
  }
  crew *threads = self->team->crew;
  pthread_mutex_lock(&threads->lock);
  self->has_met = true;
  pthread_cond_broadcast(&threads->changed);
  pthread_mutex_unlock(&threads->lock);
}

// The sender tells, and in later generations only what has changed.
static void tell_outcome(const routes *self, route_name name, const status *obstacle) {
  static char *told[ROUTE_NAMES];
  const route *end = &self->ends[name];
  if (!end->is_sender || (!obstacle->code && (!end->conduit || name == ROUTE_TO_PREVIOUS))) return;
  const char *way = "over gRPC, because ";
  if (end->conduit) way = end->conduit->options.kind == CONDUIT_NCCL ? "by NCCL" : "on their GPU";
  char *line =
      memory_format("%s go to %s %s%s", name == ROUTE_TO_NEXT ? "activations" : "gradients",
                    job_rank_name(self->team->job, end->partner).text, way,
                    obstacle->code ? obstacle->message : "");
  if (name == ROUTE_TO_REPLICA && !end->conduit) {
    free(line);
    line = memory_format("each replica pushes its own gradients, because %s", obstacle->message);
  }
  if (!told[name] || strcmp(told[name], line) != 0) log_line("%s", line);
  free(told[name]);
  told[name] = line;
}

// The routes between this rank and another, each only if the one before it works.
static bool set_up_pair(routes *self, route_name first, route_name last, const route_terms *terms,
                        status *error) {
  for (route_name name = first; name <= last && self->ends[name].partner >= 0; name++) {
    status obstacle;
    if (!route_set_up(&self->ends[name], terms, &obstacle, error)) return false;
    tell_outcome(self, name, &obstacle);
    if (!self->ends[name].conduit) break;
  }
  return true;
}

// In both lines of ranks the even ones begin with the rank after them, so two rounds serve all.
static bool set_up_stages(routes *self, route_terms terms, route_loads loads, status *error) {
  route_terms before = terms, after = terms;
  before.capacity = loads.input;
  after.capacity = loads.output;
  for (int round = 0; round < 2; round++) {
    if (!(round == self->team->stage % 2
              ? set_up_pair(self, ROUTE_TO_NEXT, ROUTE_FROM_NEXT, &after, error)
              : set_up_pair(self, ROUTE_FROM_PREVIOUS, ROUTE_TO_PREVIOUS, &before, error))) {
      return false;
    }
  }
  return true;
}

static bool set_up_replicas(routes *self, route_terms terms, route_loads loads, status *error) {
  terms.capacity = loads.replicas;
  if (loads.has_host_gradients) terms.device = NULL;
  double missing = 0;
  for (int round = 0; round < 2; round++) {
    route_name name = round == self->team->replica % 2 ? ROUTE_TO_REPLICA : ROUTE_FROM_REPLICA;
    if (!set_up_pair(self, name, name, &terms, error)) return false;
    missing += self->ends[name].partner >= 0 && !self->ends[name].conduit;
  }
  if (!team_sum_replicas(self->team, "missing routes", 0, &missing, error)) return false;
  if (missing == 0) return true;
  route_close_conduit(&self->ends[ROUTE_TO_REPLICA]);
  route_drop_conduit(&self->ends[ROUTE_FROM_REPLICA]);
  route_drop_conduit(&self->ends[ROUTE_TO_REPLICA]);
  return true;
}

bool routes_set_up(routes *self, device *owner, route_loads loads, bool shuns_nccl, status *error) {
  const job *settings = self->team->job;
  if (job_ranks(settings) == 1) return true;
  if (owner && !owner->table->conduits) owner = NULL;
  bool is_keen = settings->transport == JOB_TRANSPORT_AUTO
                     ? owner != NULL
                     : settings->transport == JOB_TRANSPORT_NCCL;
  // One rank that shuns NCCL outweighs all the keen ones.
  team_share own = {(uint32_t)self->team->rank, shuns_nccl ? JOB_MAX_RANKS + 1 : is_keen};
  double votes;
  if (!team_sum(self->team, "routes", (uint32_t)job_ranks(settings), &own, 1, &votes, error))
    return false;
  route_terms terms = {owner, .credentials = self->credentials,
                       .shuns_nccl = votes > JOB_MAX_RANKS};
  return votes == 0 || (set_up_stages(self, terms, loads, error) &&
                        (!loads.replicas || set_up_replicas(self, terms, loads, error)));
}

bool routes_blame_nccl(const routes *self) {
  for (route_name name = 0; self && name < ROUTE_NAMES; name++) {
    if (self->ends[name].has_nccl_failed) return true;
  }
  return false;
}

route *routes_find(routes *self, route_name name) {
  return self->ends[name].conduit ? &self->ends[name] : NULL;
}

static void close_conduits(routes *self) {
  for (route_name name = 0; name < ROUTE_NAMES; name++) route_close_conduit(&self->ends[name]);
}

// So that no rank frees memory which another still has open.
bool routes_finish(routes *self, status *error) {
  close_conduits(self);
  for (route *each = self->ends; each < self->ends + ROUTE_NAMES; each++) {
    if (each->call && !route_hang_up(each, error)) return false;
  }
  for (route *each = self->ends; each < self->ends + ROUTE_NAMES; each++) {
    PbRouteSignal *unexpected = NULL;
    if (each->call && !queue_take(&each->inbox, (void *)&unexpected, error)) return false;
    rpc_free(unexpected);
  }
  return true;
}

void routes_destroy(routes *self) {
  if (!self) return;
  close_conduits(self);
  // Destroying a conduit may wait for its other end, which closes only once it knows of the break.
  for (route *each = self->ends; each < self->ends + ROUTE_NAMES; each++) {
    if (each->call) rpc_cancel(each->call);
  }
  for (route_name name = 0; name < ROUTE_NAMES; name++) route_clear(&self->ends[name]);
  queue_clear(&self->turn);
  free(self);
}
