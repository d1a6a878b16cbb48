#include "services/worker/links/link.h"

#include <inttypes.h>
#include <stdlib.h>

#include "proto/link.pb-c.h"
#include "services/base/layout.h"
#include "services/base/memory.h"
#include "services/base/thread.h"
#include "services/rpc/message.h"

// One parcel travels while the stage works on another.
enum { SPARE_PARCELS = 2 };

// Parcels go round from `empty` to `full` and back.
typedef struct lane {
  queue empty, full;
  parcel *parcels;
  size_t count;
  route *route;  // carries their tensors, or is NULL
} lane;

typedef struct neighbour {
  links *owner;
  int stage;  // -1 at the pipeline's end
  lane in, out;
  rpc_channel *channel;
  rpc_call *call;
  pthread_t sender;
  bool has_sender, has_greeted;
} neighbour;

struct links {
  crew *crew;
  int stage;
  uint64_t generation;  // 0 until links_connect
  const rpc_credentials *credentials;
  rpc_server *server;
  neighbour sides[LINK_SIDES];
};

static bool allocate_parcel(parcel *self, device *owner, size_t size, status *error) {
  self->memory = buffer_create(size, error);
  return self->memory && mirror_create(&self->tensor, owner, self->memory->data, size, NULL, error);
}

static void clear_parcel(parcel *self) {
  mirror_destroy(&self->tensor);
  buffer_release(self->memory);
  self->memory = NULL;
}

bool parcel_resize(parcel *self, size_t size, status *error) {
  if (!self->memory || size > self->memory->size) {
    if (!self->grows || size > LAYOUT_MAX_ELEMENTS)
      return status_fail(error, STATUS_CONFLICT, "a stage's result of %zu bytes is too large",
                         size);
    device *owner = self->tensor.device;
    clear_parcel(self);
    if (!allocate_parcel(self, owner, size + size / 4, error)) return false;
  }
  self->tensor.size = size;
  return true;
}

static bool report_break(const neighbour *other, status *error) {
  status_add_context(error, "lost the link to stage %d", other->stage);
  if (error->code != STATUS_UNAUTHENTICATED) error->code = STATUS_UNAVAILABLE;
  return crew_fail(other->owner->crew, error);
}

static neighbour *identify(links *self, const PbParcel__Hello *hello, status *error) {
  neighbour *found = NULL;
  pthread_mutex_lock(&self->crew->lock);
  bool ok = true;
  while (ok && !self->generation) ok = crew_wait(self->crew, error);
  for (link_side side = 0; ok && hello && side < LINK_SIDES; side++) {
    neighbour *other = &self->sides[side];
    if (hello->generation != self->generation || (int64_t)hello->stage != other->stage) continue;
    if (!other->has_greeted) found = other;
    other->has_greeted = true;
  }
  pthread_mutex_unlock(&self->crew->lock);
  if (ok && !found)
    status_set(error, STATUS_CONFLICT, "stage %d expects no such link", self->stage);
  return found;
}

static bool receive_tensor(const neighbour *other, rpc_call *call, mirror *tensor, status *error) {
  if (other->in.route) return route_carry(other->in.route, tensor->array, tensor->size, error);
  struct iovec place = {tensor->host, tensor->size};
  return rpc_receive_data(call, (rpc_data){&place, 1}, error) &&
         (mirror_upload(tensor, error) || crew_fail(other->owner->crew, error));
}

static bool receive_parcels(neighbour *other, rpc_call *call, status *error) {
  for (;;) {
    PbParcel *message;
    if (!rpc_receive_next(call, &pb_parcel__descriptor, (void *)&message, error)) return false;
    if (!message) return true;
    parcel_label label = {message->number, message->commit_step, message->stop, message->count,
                          message->early_end};
    size_t size = message->size;
    rpc_free(message);
    parcel *next;
    if (!queue_take(&other->in.empty, (void *)&next, error)) return false;
    if (!parcel_resize(next, size, error)) return crew_fail(other->owner->crew, error);
    next->label = label;
    if (!receive_tensor(other, call, &next->tensor, error)) return false;
    queue_put(&other->in.full, next);
  }
}

static bool serve_send(void *context, rpc_call *call, const void *request, status *error) {
  neighbour *other = identify(context, ((const PbParcel *)request)->hello, error);
  if (!other) return false;
  PbSendResponse response = PB_SEND_RESPONSE__INIT;
  if (!receive_parcels(other, call, error)) {
    if (error->code == STATUS_CANCELLED) status_set(error, STATUS_UNAVAILABLE, "it has gone away");
    return report_break(other, error);
  }
  bool ok = rpc_send(call, &response.base, (rpc_data){0}, true, error);
  queue_close(&other->in.full);
  return ok;
}

links *links_open(crew *threads, const char *host, const rpc_credentials *credentials, int stage,
                  int stages, const rpc_service *guests, size_t guest_count, status *error) {
  links *self = memory_new(links, 1);
  self->crew = threads;
  self->stage = stage;
  self->credentials = credentials;
  lane idle = {.empty.crew = threads, .full.crew = threads};
  self->sides[LINK_PREVIOUS] = (neighbour){self, stage - 1, idle, idle};
  self->sides[LINK_NEXT] = (neighbour){self, stage + 1 < stages ? stage + 1 : -1, idle, idle};
  static const rpc_method methods[] = {{"Send", serve_send}, {0}};
  char *address = memory_format("%s:0", host);
  rpc_service *services = memory_new(rpc_service, guest_count + 1);
  services[0] = (rpc_service){&pb_link__descriptor, methods, self};
  for (size_t i = 0; i < guest_count; i++) services[i + 1] = guests[i];
  self->server = rpc_server_start(address, credentials, services, guest_count + 1, error);
  free(services);
  free(address);
  if (self->server) return self;
  links_destroy(self);
  return NULL;
}

const char *links_address(const links *self) { return rpc_server_address(self->server); }

static bool send_tensor(const neighbour *other, const PbParcel *label, const mirror *tensor,
                        status *error) {
  if (other->out.route) {
    return rpc_send(other->call, &label->base, (rpc_data){0}, false, error) &&
           route_carry(other->out.route, tensor->array, tensor->size, error);
  }
  if (!mirror_download(tensor, error)) return crew_fail(other->owner->crew, error);
  struct iovec data = {tensor->host, tensor->size};
  return rpc_send(other->call, &label->base, (rpc_data){&data, 1}, false, error);
}

static bool send_parcels(neighbour *other, status *error) {
  for (;;) {
    parcel *next;
    if (!queue_take(&other->out.full, (void *)&next, error)) return false;
    if (!next) return rpc_send_end(other->call, error) && rpc_receive_end(other->call, error);
    PbParcel message = PB_PARCEL__INIT;
    message.number = next->label.number;
    message.commit_step = next->label.commit_step;
    message.stop = next->label.stop;
    message.count = next->label.count;
    message.early_end = next->label.early_end;
    message.size = next->tensor.size;
    if (!send_tensor(other, &message, &next->tensor, error)) return false;
    queue_put(&other->out.empty, next);
  }
}

static void *run_sender(void *context) {
  status error;
  if (!send_parcels(context, &error)) report_break(context, &error);
  return NULL;
}

static bool greet(neighbour *other, const char *address, status *error) {
  const links *self = other->owner;
  PbParcel__Hello hello = PB_PARCEL__HELLO__INIT;
  hello.generation = self->generation;
  hello.stage = (uint32_t)self->stage;
  PbParcel message = PB_PARCEL__INIT;
  message.hello = &hello;
  rpc_limits limits = crew_limits(self->crew);
  other->channel = rpc_channel_create(address, self->credentials);
  other->call = rpc_start(other->channel, &pb_link__descriptor, "Send", &limits);
  if (!rpc_send(other->call, &message.base, (rpc_data){0}, false, error))
    return report_break(other, error);
  other->has_sender = thread_start(&other->sender, run_sender, other, error);
  return other->has_sender;
}

bool links_connect(links *self, uint64_t generation, char *const *addresses, status *error) {
  pthread_mutex_lock(&self->crew->lock);
  self->generation = generation;
  pthread_cond_broadcast(&self->crew->changed);
  pthread_mutex_unlock(&self->crew->lock);
  for (link_side side = 0; side < LINK_SIDES; side++) {
    neighbour *other = &self->sides[side];
    if (other->stage >= 0 && !greet(other, addresses[other->stage], error)) return false;
  }
  return true;
}

void links_take_routes(links *self, link_side side, route *in, route *out) {
  self->sides[side].in.route = in;
  self->sides[side].out.route = out;
}

static bool fill_lane(lane *self, size_t count, device *owner, size_t tensor_bytes, status *error) {
  self->parcels = memory_new(parcel, count);
  self->count = count;
  for (parcel *each = self->parcels; each < self->parcels + count; each++) {
    each->grows = !owner || !tensor_bytes;
    if (!allocate_parcel(each, owner, tensor_bytes, error)) return false;
    queue_put(&self->empty, each);
  }
  return true;
}

bool links_provide(links *self, link_side side, device *owner, size_t tensor_bytes, int held,
                   status *error) {
  neighbour *other = &self->sides[side];
  return other->stage < 0 || (fill_lane(&other->in, (size_t)held + 1, owner, tensor_bytes, error) &&
                              fill_lane(&other->out, SPARE_PARCELS, owner, tensor_bytes, error));
}

parcel *links_begin_send(links *self, link_side side, status *error) {
  parcel *next;
  queue_take(&self->sides[side].out.empty, (void *)&next, error);
  return next;
}

void links_send(links *self, link_side side, parcel *filled) {
  queue_put(&self->sides[side].out.full, filled);
}

void links_cancel_send(links *self, link_side side, parcel *unsent) {
  queue_put(&self->sides[side].out.empty, unsent);
}

parcel *links_receive(links *self, link_side side, int64_t number, status *error) {
  neighbour *other = &self->sides[side];
  parcel *next;
  if (!queue_take(&other->in.full, (void *)&next, error)) return NULL;
  if (next && next->label.number == number) return next;
  status_set(error, STATUS_UNAVAILABLE,
             "stage %d did not send micro-batch %" PRId64 " when it was due", other->stage, number);
  return NULL;
}

void links_give_back(links *self, link_side side, parcel *used) {
  queue_put(&self->sides[side].in.empty, used);
}

static void join_sender(neighbour *other) {
  if (other->has_sender) pthread_join(other->sender, NULL);
  other->has_sender = false;
}

bool links_finish(links *self, status *error) {
  for (link_side side = 0; side < LINK_SIDES; side++) queue_close(&self->sides[side].out.full);
  for (link_side side = 0; side < LINK_SIDES; side++) {
    neighbour *other = &self->sides[side];
    join_sender(other);
    parcel *unexpected;
    if (other->stage >= 0 && !queue_take(&other->in.full, (void *)&unexpected, error)) return false;
  }
  return !self->crew->has_failed || crew_fail(self->crew, error);
}

static void clear_lane(lane *self) {
  for (size_t i = 0; i < self->count; i++) clear_parcel(&self->parcels[i]);
  free(self->parcels);
  queue_clear(&self->empty);
  queue_clear(&self->full);
}

void links_destroy(links *self) {
  if (!self) return;
  rpc_server_stop(self->server, 0);
  for (link_side side = 0; side < LINK_SIDES; side++) {
    neighbour *other = &self->sides[side];
    join_sender(other);
    rpc_close(other->call);
    rpc_channel_destroy(other->channel);
    clear_lane(&other->in);
    clear_lane(&other->out);
  }
  free(self);
}
