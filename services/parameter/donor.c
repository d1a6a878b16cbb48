#include "services/parameter/donor.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/fault.h"
#include "services/base/memory.h"
#include "services/parameter/request.h"
#include "services/rpc/message.h"

typedef struct survey {
  const char *wanted;
  PbSurveyResponse response;
} survey;

static void add_entry(component *each, void *context) {
  survey *self = context;
  if (*self->wanted && strcmp(self->wanted, each->name) != 0) return;
  PbSurveyResponse__Entry entry = PB_SURVEY_RESPONSE__ENTRY__INIT;
  entry.component = each->name;
  if (!component_version(each, &entry.version)) return;
  memory_append(self->response.entries, self->response.n_entries) = rpc_copy(&entry);
}

static bool serve_survey(void *context, rpc_call *call, const void *message, status *error) {
  const donor *self = context;
  const PbSurveyRequest *asked = message;
  survey found = {asked->component, PB_SURVEY_RESPONSE__INIT};
  found.response.service = self->components->shared.identity;
  catalog_each(self->components, add_entry, &found);
  bool ok = rpc_send(call, &found.response.base, (rpc_data){0}, true, error);
  for (size_t i = 0; i < found.response.n_entries; i++) rpc_free(found.response.entries[i]);
  free((void *)found.response.entries);
  return ok;
}

static bool send_block(const offer *source, rpc_call *call, cargo_place place, status *error) {
  struct iovec bytes;
  buffer *memory = offer_read(source, place, &bytes, error);
  if (!memory) return false;
  PbDonateResponse response = PB_DONATE_RESPONSE__INIT;
  response.checksum = cargo_checksum(place, bytes);
  bool ok = rpc_send(call, &response.base, (rpc_data){&bytes, 1}, false, error);
  fault_point("donor.sent");
  buffer_release(memory);
  return ok;
}

static bool send_blocks(const offer *source, rpc_call *call, status *error) {
  for (;;) {
    PbDonateRequest *next;
    if (!rpc_receive_next(call, &pb_donate_request__descriptor, (void *)&next, error)) return false;
    if (!next) return true;
    cargo_place place = {next->part, next->array, next->block};
    rpc_free(next);
    if (!send_block(source, call, place, error)) return false;
  }
}

static bool serve_donate(void *context, rpc_call *call, const void *message, status *error) {
  donor *self = context;
  const PbDonateRequest *first = message;
  waiter caller = request_caller(call);
  component *found = catalog_find(self->components, first->component, error);
  offer *joined = found ? offer_join(&self->offers, found, &caller, error) : NULL;
  component_release(found);
  PbDonateResponse opening = PB_DONATE_RESPONSE__INIT;
  bool ok = joined && offer_describe(joined, first->digest, &opening, error) &&
            rpc_send(call, &opening.base, (rpc_data){0}, false, error) &&
            send_blocks(joined, call, error);
  offer_leave(&self->offers, joined);
  return ok;
}

rpc_service donor_service(donor *self) {
  static const rpc_method methods[] = {{"Survey", serve_survey}, {"Donate", serve_donate}, {0}};
  return (rpc_service){&pb_peers__descriptor, methods, self};
}
