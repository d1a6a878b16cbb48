#include "services/worker/links/route.h"

#include <inttypes.h>
#include <stdlib.h>

#include "services/base/fault.h"
#include "services/base/memory.h"
#include "services/rpc/message.h"

// Whatever breaks between two ranks, going back to a commit may cure it.
static bool report_break(const route *self, status *error) {
  status_add_context(error, "lost the route %s %s", self->is_sender ? "to" : "from",
                     job_rank_name(self->team->job, self->partner).text);
  if (error->code != STATUS_UNAUTHENTICATED) error->code = STATUS_UNAVAILABLE;
  return crew_fail(self->team->crew, error);
}

bool route_tell(route *self, const PbRouteSignal *signal, status *error) {
  return rpc_send(self->call, &signal->base, (rpc_data){0}, false, error) ||
         report_break(self, error);
}

bool route_hear(route *self, PbRouteSignal **signal, status *error) {
  if (!queue_take(&self->inbox, (void *)signal, error)) return false;
  if (*signal) return true;
  status_set(error, STATUS_UNAVAILABLE, "it has gone away");
  return report_break(self, error);
}

bool route_dial(route *self, status *error) {
  PbRouteSignal__Hello hello = PB_ROUTE_SIGNAL__HELLO__INIT;
  hello.generation = self->team->generation;
  hello.rank = (uint32_t)self->team->rank;
  hello.is_sender = self->is_sender;
  PbRouteSignal signal = PB_ROUTE_SIGNAL__INIT;
  signal.hello = &hello;
  rpc_limits limits = crew_limits(self->team->crew);
  self->call = rpc_start(self->channel, &pb_routes__descriptor, "Signal", &limits);
  return route_tell(self, &signal, error);
}

bool route_listen(route *self, rpc_call *call, status *error) {
  PbRouteSignal *signal;
  bool ok;
  while ((ok = rpc_receive_next(call, &pb_route_signal__descriptor, (void *)&signal, error)) &&
         signal) {
    if (*signal->obstacle) self->has_obstacle = true;
    queue_put(&self->inbox, signal);
  }
  if (!ok) {
    if (error->code == STATUS_CANCELLED) status_set(error, STATUS_UNAVAILABLE, "it has gone away");
    return report_break(self, error);
  }
  PbSendResponse response = PB_SEND_RESPONSE__INIT;
  ok = rpc_send(call, &response.base, (rpc_data){0}, true, error);
  queue_close(&self->inbox);
  return ok;
}

bool route_hang_up(route *self, status *error) {
  return (rpc_send_end(self->call, error) && rpc_receive_end(self->call, error)) ||
         report_break(self, error);
}

static bool tell_size(route *self, size_t size, status *error) {
  PbRouteSignal signal = PB_ROUTE_SIGNAL__INIT;
  signal.size = size;
  return route_tell(self, &signal, error);
}

static bool hear_size(route *self, size_t size, status *error) {
  PbRouteSignal *signal;
  if (!route_hear(self, &signal, error)) return false;
  uint64_t theirs = signal->size;
  rpc_free(signal);
  if (theirs == size) return true;
  status_set(error, STATUS_CONFLICT, "it has %" PRIu64 " bytes in mind, not %zu", theirs, size);
  return report_break(self, error);
}

static bool take_turn(const route *self, status *error) {
  void *token;
  return queue_take(self->turn, (void *)&token, error);
}

static bool move(route *self, void *array, size_t size, status *error) {
  fault_point("route.moving");
  if (self->conduit->table->move(self->conduit, array, size, error)) return true;
  self->has_nccl_failed =
      self->conduit->options.kind == CONDUIT_NCCL && error->code != STATUS_CANCELLED;
  return report_break(self, error);
}

// After a failure the turn is not needed again.
static bool move_in_turn(route *self, void *array, size_t size, status *error) {
  if (!move(self, array, size, error)) return false;
  queue_put(self->turn, self->turn);
  return true;
}

// A move with NCCL needs the turns of both ranks. They are taken only when the tensor and the room
// for it are there, so never held for compute, and the lower rank's first, so never in a circle.
static bool send_by_nccl(route *self, void *array, size_t size, status *error) {
  return hear_size(self, size, error) && take_turn(self, error) && tell_size(self, size, error) &&
         move_in_turn(self, array, size, error) && tell_size(self, size, error);
}

// When a sender aborts, NCCL may end the receive without the data. So the sender has the last word.
static bool receive_by_nccl(route *self, void *array, size_t size, status *error) {
  bool is_lower = self->team->rank < self->partner;
  return (!is_lower || take_turn(self, error)) && tell_size(self, size, error) &&
         hear_size(self, size, error) && (is_lower || take_turn(self, error)) &&
         move_in_turn(self, array, size, error) && hear_size(self, size, error);
}

static bool copy_piece(route *self, void *array, size_t size, status *error) {
  if (self->is_sender) {
    return hear_size(self, size, error) && move(self, array, size, error) &&
           tell_size(self, size, error);
  }
  return tell_size(self, size, error) && hear_size(self, size, error) &&
         move(self, array, size, error);
}

bool route_carry(route *self, void *array, size_t size, status *error) {
  if (!size) return true;
  if (self->conduit->options.kind == CONDUIT_NCCL)
    return (self->is_sender ? send_by_nccl : receive_by_nccl)(self, array, size, error);
  size_t most = self->conduit->options.capacity;
  for (size_t done = 0; done < size; done += most) {
    if (!copy_piece(self, (char *)array + done, MINIMUM(most, size - done), error)) return false;
  }
  return true;
}

void route_close_conduit(route *self) {
  if (self->conduit) self->conduit->table->close(self->conduit);
}

void route_drop_conduit(route *self) {
  if (self->conduit) self->conduit->table->destroy(self->conduit);
  self->conduit = NULL;
}

void route_clear(route *self) {
  route_drop_conduit(self);
  rpc_close(self->call);
  rpc_channel_destroy(self->channel);
  for (size_t i = 0; i < self->inbox.count; i++) rpc_free(self->inbox.items[i]);
  queue_clear(&self->inbox);
}
