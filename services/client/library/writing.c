#include "services/client/library/writing.h"

#include "services/base/random.h"
#include "services/client/library/connection.h"
#include "services/client/library/description.h"

// How long a call that was cut off stays to learn its fate.
#define PARTING_SECONDS 0.25

static PbWriter identify(wp_component *handle, const ledger_entry *entry) {
  PbWriter writer = PB_WRITER__INIT;
  writer.generation = handle_look(handle).generation;
  writer.step = entry->step;
  writer.contributor = handle_contributor(handle);
  writer.sequence = entry->sequence;
  writer.request_id = entry->request_id;
  return writer;
}

// Turns an open doubt into none, or into the knowledge that the request counted.
static bool resolve(wp_component *handle, visit *now) {
  doubt *last = &handle->doubt;
  if (last->state != DOUBT_OPEN) return true;
  PbWriter writer = identify(handle, &last->entry);
  if (!last->entry.has_gradient) writer.sequence = 0;
  PbWithdrawRequest request = PB_WITHDRAW_REQUEST__INIT;
  request.component = handle->name;
  request.writer = &writer;
  request.known_version = last->known_version;
  PbWithdrawResponse *response;
  if (!visit_exchange(now, (client_request){&request}, (void *)&response)) return false;
  last->state = response->counted ? DOUBT_COUNTED : DOUBT_NONE;
  if (response->counted) ledger_record(&handle->ledger, &last->entry);
  if (response->counted && last->entry.is_step && !handle->settings->independent) {
    handle_see(handle, writer.generation, last->entry.step, false);
  }
  rpc_free(response);
  return true;
}

static void number(writing *self, uint64_t step) {
  wp_component *handle = self->handle;
  self->view = handle_look(handle);
  if (!handle->settings->independent) ledger_advance(&handle->ledger, self->view.version);
  self->entry = ledger_next(&handle->ledger, step, self->view.pulled_version);
}

static bool describe_gradient(writing *self, const wp_data *gradient) {
  if (!payload_match(&self->data, gradient, &self->view.tensors->layout, self->now)) return false;
  self->bytes = payload_pack(&self->data, self->handle->service->threads);
  pb_gradient__init(&self->gradient);
  self->gradient.dtype = (PbDtype)self->data.type;
  self->gradient.tensors = self->data.names;
  self->gradient.n_tensors = self->data.name_count;
  self->gradient.empty = !gradient->flat && !gradient->count;
  return true;
}

// Forgets a request that counted, if the caller need not be told or is told now.
static bool dismiss_doubt(writing *self) {
  wp_component *handle = self->handle;
  const ledger_entry *last = &handle->doubt.entry;
  handle->doubt.state = DOUBT_NONE;
  bool has_seen_it =
      last->is_step && !handle->settings->independent && self->view.pulled_version >= last->step;
  return has_seen_it || status_fail(&self->now->error, STATUS_CONFLICT,
                                    "component '%s': the %s that was cut off did count, and this "
                                    "call is not its repeat; it has changed nothing, and may be "
                                    "made again",
                                    handle->name, last->is_step ? "step" : "push");
}

static bool is_repeat(const writing *self, uint64_t step) {
  const doubt *last = &self->handle->doubt;
  return last->entry.is_step == self->entry.is_step &&
         last->entry.has_gradient == self->entry.has_gradient &&
         (step == 0 || step == last->entry.step) &&
         last->fingerprint == payload_fingerprint(&self->data);
}

bool writing_begin(writing *self, const wp_data *gradient, uint64_t step, bool is_step) {
  wp_component *handle = self->handle;
  handle->has_written = true;
  if (!resolve(handle, self->now)) return false;
  number(self, step);
  self->entry.is_step = is_step;
  self->entry.has_gradient = gradient != NULL;
  self->entry.request_id = random_identifier();
  if (gradient && !describe_gradient(self, gradient)) return false;
  if (handle->doubt.state == DOUBT_COUNTED) {
    if (is_repeat(self, step)) {
      self->entry = handle->doubt.entry;
    } else if (!dismiss_doubt(self)) {
      return false;
    }
  }
  self->writer = identify(handle, &self->entry);
  return true;
}

bool writing_peek(writing *self) {
  if (!resolve(self->handle, self->now)) return false;
  number(self, 0);
  self->writer = identify(self->handle, &self->entry);
  return true;
}

// Asking at once stops the service from using the caller's memory, if it can be reached at all.
static void leave_doubt(writing *self) {
  wp_component *handle = self->handle;
  if (handle->doubt.state == DOUBT_NONE) {
    handle->doubt = (doubt){DOUBT_OPEN, self->entry, .known_version = self->view.version};
    visit parting;
    wp_call call = {PARTING_SECONDS};
    if (visit_begin(&parting, handle->service, &call)) resolve(handle, &parting);
    if (handle->doubt.state != DOUBT_NONE) {
      handle->doubt.fingerprint = payload_fingerprint(&self->data);
    }
  }
  static const char *const fates[] = {[DOUBT_NONE] = "did not count",
                                      [DOUBT_OPEN] = "may have counted",
                                      [DOUBT_COUNTED] = "has counted"};
  status_add_context(&self->now->error, "the %s %s", self->entry.is_step ? "step" : "push",
                     fates[handle->doubt.state]);
}

bool writing_send(writing *self, client_request request, void *response) {
  request.send = self->bytes;
  visit *now = self->now;
  bool ok = visit_exchange(now, request, response);
  // An interruption that came too late to stop the call still reaches its caller, who may repeat
  // it.
  if (ok && !visit_go_on(now) && now->is_interrupted) ok = false;
  if (ok) {
    ledger_record(&self->handle->ledger, &self->entry);
    self->handle->doubt.state = DOUBT_NONE;
  } else if (visit_was_cut_off(now)) {
    leave_doubt(self);
  }
  return ok;
}

bool wp_settle(wp_component *component, bool *counted, wp_call *call) {
  visit now;
  if (!handle_begin_turn(component, &now, call)) return false;
  bool ok = resolve(component, &now);
  *counted = component->doubt.state == DOUBT_COUNTED;
  if (ok) component->doubt.state = DOUBT_NONE;
  return handle_end_turn(component, &now, ok);
}

bool wp_refresh(wp_component *component, wp_call *call) {
  visit now;
  if (!handle_begin_turn(component, &now, call)) return false;
  PbWriter writer =
      identify(component, component->doubt.state ? &component->doubt.entry : &(ledger_entry){0});
  writer.generation = 0;
  PbWithdrawRequest request = PB_WITHDRAW_REQUEST__INIT;
  request.component = component->name;
  request.writer = &writer;
  request.all = true;
  // A reader has the default number too, and must not drop a writer's pushes.
  bool is_clear = !component->has_written || visit_exchange(&now, (client_request){&request}, NULL);
  PbComponent *message = is_clear ? description_fetch(&now, component->name, false) : NULL;
  bool ok = message && handle_join(component, message, message->definition, &now.error);
  rpc_free(message);
  return handle_end_turn(component, &now, ok);
}
