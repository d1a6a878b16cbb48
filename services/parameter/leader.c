#include "services/parameter/leader.h"

#include <stdlib.h>
#include <unistd.h>

#include "services/base/memory.h"
#include "services/parameter/inventory.h"
#include "services/parameter/parcel.h"
#include "services/rpc/message.h"

enum { LOOK_EVERY_MICROSECONDS = 50000, LONGEST_WAIT_SECONDS = 1 };

typedef struct session {
  catalog *components;
  rpc_call *call;
  keeper *replica;
  PbInventories *sent;
} session;

static bool answer(session *self, const PbCompareRequest *request, status *error) {
  if (!inventory_check(request->held, error)) return false;
  resources *shared = &self->components->shared;
  keepers_report(&shared->keepers, self->replica, request->held, NULL);
  double deadline = clock_seconds() + (request->wait ? LONGEST_WAIT_SECONDS : 0);
  for (;;) {
    PbInventories *before = self->sent;
    self->sent = inventory_to_copy(self->components, request->held, true);
    bool is_news = !before || !rpc_equal(before, self->sent);
    rpc_free(before);
    if (is_news || clock_seconds() >= deadline || rpc_is_abandoned(self->call)) break;
    usleep(LOOK_EVERY_MICROSECONDS);
  }
  PbCompareResponse response = PB_COMPARE_RESPONSE__INIT;
  response.wanted = self->sent;
  response.epoch = lineage_name(&shared->lineage, UINT64_MAX).epoch;
  return rpc_send(self->call, &response.base, (rpc_data){0}, false, error);
}

static bool serve_compare(void *context, rpc_call *call, const void *message, status *error) {
  session self = {context, call};
  const PbCompareRequest *first = message;
  resources *shared = &self.components->shared;
  if (first->service == shared->identity) {
    return status_fail(error, STATUS_INVALID, "it is this service");
  }
  if (!lineage_begin(&shared->lineage, error) ||
      !lineage_set_followed(&shared->lineage, true, error)) {
    return false;
  }
  char *name = memory_format("replica %.300s", first->replica);
  self.replica = keepers_join(&shared->keepers, name, true);
  bool ok = answer(&self, first, error);
  for (bool has_more = true; ok && has_more;) {
    PbCompareRequest *next;
    ok = rpc_receive_next(call, &pb_compare_request__descriptor, (void *)&next, error) &&
         (!next || answer(&self, next, error));
    has_more = next != NULL;
    rpc_free(next);
  }
  keepers_leave(&shared->keepers, self.replica);
  rpc_free(self.sent);
  free(name);
  return ok;
}

static bool send_pieces(void *call, rpc_data pieces, status *error) {
  static const PbFetchResponse response = PB_FETCH_RESPONSE__INIT;
  return rpc_send(call, &response.base, pieces, false, error);
}

static bool serve_fetch(void *context, rpc_call *call, const void *message, status *error) {
  resources *shared = &((catalog *)context)->shared;
  origin name = origin_from_message(message);
  if (!lineage_has_written(&shared->lineage, name)) {
    return status_fail(error, STATUS_NOT_FOUND, "the record is another store's");
  }
  store_hold *record = store_hold_take(shared->disk, name.id, error);
  bool ok = record && parcel_write(record, name, (parcel_stream){send_pieces, call}, error);
  store_hold_release(record);
  return ok;
}

rpc_service leader_service(catalog *components) {
  static const rpc_method methods[] = {{"Compare", serve_compare}, {"Fetch", serve_fetch}, {0}};
  return (rpc_service){&pb_replicas__descriptor, methods, components};
}
