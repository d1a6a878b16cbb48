#include "services/worker/links/route_setup.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/fault.h"
#include "services/base/memory.h"
#include "services/base/random.h"
#include "services/rpc/message.h"

// Enough for NCCL to use the protocol of large tensors, and odd so that it has a tail.
enum { PROBE_BYTES = (1 << 20) + 3 };

typedef struct setup {
  route *route;
  const route_terms *terms;
  const job *job;
  conduit_kind kind;
  conduit_ticket ticket;
  uint8_t *pattern;
  void *probe;  // on the device
  status obstacle;
} setup;

static uint8_t pattern_at(size_t index) { return (uint8_t)random_bits(0, index); }

static bool is_interrupted(void *context) {
  const route *self = context;
  return self->team->crew->has_failed || self->has_obstacle;
}

static bool check_permission(const setup *self, status *obstacle) {
  const rpc_credentials *own = self->terms->credentials;
  if (self->job->transport == JOB_TRANSPORT_GRPC)
    return status_fail(obstacle, STATUS_DENIED, "pipeline.transport is grpc");
  if (self->kind != CONDUIT_NCCL || self->job->transport == JOB_TRANSPORT_NCCL) return true;
  if (self->terms->shuns_nccl)
    return status_fail(obstacle, STATUS_DENIED, "NCCL has failed again and again in this run");
  if (!own || (!own->token && !rpc_credentials_call_with_tls(own))) return true;
  return status_fail(obstacle, STATUS_DENIED,
                     "the job has TLS or a token, and NCCL has neither; on a network that you "
                     "trust, set pipeline.transport=nccl");
}

static bool open_conduit(setup *self, status *obstacle) {
  if (!check_permission(self, obstacle)) return false;
  device *owner = self->terms->device;
  conduit_options options = {.kind = self->kind,
                             .is_sender = self->route->is_sender,
                             .capacity = MAXIMUM(self->terms->capacity, PROBE_BYTES),
                             .limit_seconds = self->job->transport_seconds,
                             .interrupted = is_interrupted,
                             .context = self->route};
  self->route->conduit = owner->table->conduits->open(owner, &options, obstacle);
  self->probe = self->route->conduit ? owner->table->allocate(owner, PROBE_BYTES, obstacle) : NULL;
  return self->probe != NULL;
}

// The receiver's array begins as the pattern's opposite, so that a byte that does not come shows.
static bool invite(setup *self, status *obstacle) {
  device *owner = self->terms->device;
  conduit *end = self->route->conduit;
  bool is_sender = self->route->is_sender;
  self->pattern = memory_new(uint8_t, PROBE_BYTES);
  for (size_t i = 0; i < PROBE_BYTES; i++)
    self->pattern[i] = pattern_at(i) ^ (is_sender ? 0 : 0xff);
  return owner->table->transfer(owner, self->probe, self->pattern, PROBE_BYTES, obstacle) &&
         (is_sender || end->table->invite(end, &self->ticket, obstacle));
}

static bool connect_ends(setup *self, status *obstacle) {
  fault_point("route.connecting");
  conduit *end = self->route->conduit;
  return end->table->connect(end, &self->ticket, obstacle);
}

static bool move_probe(setup *self, status *obstacle) {
  conduit *end = self->route->conduit;
  return end->table->move(end, self->probe, PROBE_BYTES, obstacle);
}

// NCCL makes its connections for the first move, which thus never falls into a step.
static bool send_probe(setup *self, status *obstacle) {
  fault_point("route.probing");
  return (!self->route->is_sender && self->kind == CONDUIT_IPC) || move_probe(self, obstacle);
}

static bool check_probe(setup *self, status *obstacle) {
  if (self->route->is_sender) return true;
  device *owner = self->terms->device;
  if ((self->kind == CONDUIT_IPC && !move_probe(self, obstacle)) ||
      !owner->table->transfer(owner, self->pattern, self->probe, PROBE_BYTES, obstacle)) {
    return false;
  }
  for (size_t i = 0; i < PROBE_BYTES; i++) {
    if (self->pattern[i] != pattern_at(i))
      return status_fail(obstacle, STATUS_DAMAGED, "byte %zu of a trial tensor arrived wrong", i);
  }
  return true;
}

static void blame(setup *self, int rank) {
  status_add_context(&self->obstacle, "on %s", job_rank_name(self->job, rank).text);
}

// Sends this end's note and obstacle, and gets the other's. Notes have one size.
static bool compare(setup *self, const void *own, void *theirs, size_t size, status *error) {
  crew *threads = self->route->team->crew;
  if (threads->has_failed) return crew_fail(threads, error);
  PbRouteSignal signal = PB_ROUTE_SIGNAL__INIT;
  signal.note = (ProtobufCBinaryData){size, (uint8_t *)own};
  if (self->obstacle.code) signal.obstacle = self->obstacle.message;
  PbRouteSignal *reply;
  if (!route_tell(self->route, &signal, error) || !route_hear(self->route, &reply, error))
    return false;
  if (theirs && reply->note.len == size) memcpy(theirs, reply->note.data, size);
  // An end that the other has interrupted knows less about the cause.
  if (*reply->obstacle && (!self->obstacle.code || self->obstacle.code == STATUS_CANCELLED)) {
    status_set(&self->obstacle, STATUS_UNSUPPORTED, "%s", reply->obstacle);
  }
  rpc_free(reply);
  return true;
}

static bool take_steps(setup *self, status *error) {
  static bool (*const steps[])(setup *, status *) = {open_conduit, invite, connect_ends, send_probe,
                                                     check_probe};
  for (size_t i = 0; !self->obstacle.code && i < ARRAY_LENGTH(steps); i++) {
    if (!steps[i](self, &self->obstacle)) blame(self, self->route->team->rank);
    conduit_ticket *taken = self->route->is_sender ? &self->ticket : NULL;
    if (!compare(self, &self->ticket, taken, sizeof self->ticket, error)) return false;
  }
  // An obstacle counts only if both ends are still there. Else the end of the generation made it.
  return !self->obstacle.code || compare(self, NULL, NULL, 0, error);
}

// Sets the kind, or an obstacle.
static bool compare_gpus(setup *self, bool *has_any, status *error) {
  device *owner = self->terms->device;
  device_identity own = owner ? owner->table->conduits->identify(owner) : (device_identity){""};
  device_identity theirs = {""};
  if (!*own.text) {
    status_set(&self->obstacle, STATUS_UNSUPPORTED, "the tensors are not on a GPU");
    blame(self, self->route->team->rank);
  }
  if (!compare(self, &own, &theirs, sizeof own, error)) return false;
  *has_any = *own.text || *theirs.text;
  self->kind = *own.text && !memcmp(&own, &theirs, sizeof own) ? CONDUIT_IPC : CONDUIT_NCCL;
  return true;
}

bool route_set_up(route *self, const route_terms *terms, status *obstacle, status *error) {
  setup work = {self, terms, self->team->job};
  bool has_any_gpu;
  bool ok = route_dial(self, error) && compare_gpus(&work, &has_any_gpu, error) &&
            take_steps(&work, error);
  if (!ok || work.obstacle.code) route_close_conduit(self);
  if (work.probe) terms->device->table->release(terms->device, work.probe);
  free(work.pattern);
  if (!ok) return false;
  bool is_news = has_any_gpu && work.job->transport != JOB_TRANSPORT_GRPC;
  *obstacle = is_news ? work.obstacle : (status){0};
  if (!work.obstacle.code) return true;
  route_drop_conduit(self);
  return work.job->transport != JOB_TRANSPORT_NCCL || work.kind != CONDUIT_NCCL ||
         status_fail(error, STATUS_UNSUPPORTED, "pipeline.transport is nccl, but %s",
                     work.obstacle.message);
}
