#include "services/worker/serving/front.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_RELEASED = 65536 };

// One allocation that points into the form, for free().
static PbSchema **describe(bundle_form *form) {
  PbSchema **list = (PbSchema **)rpc_new_list(&pb_schema__descriptor, form->count);
  for (size_t i = 0; i < form->count; i++) {
    bundle_tensor *tensor = &form->tensors[i];
    list[i]->name = tensor->name;
    list[i]->type = tensor->type;
    list[i]->shape = tensor->shape.sizes;
    list[i]->n_shape = (size_t)tensor->shape.rank;
  }
  return list;
}

static bool serve_info(void *context, rpc_call *call, const void *request, status *error) {
  (void)request;
  front *self = context;
  runner *computer = self->computer;
  const learner *weights = &computer->weights;
  PbModuleInfo info = PB_MODULE_INFO__INIT;
  info.inputs = describe(&computer->inputs);
  info.n_inputs = computer->inputs.count;
  info.outputs = describe(&computer->outputs);
  info.n_outputs = computer->outputs.count;
  info.component = weights->name;
  info.version = weights->version;
  info.skipped_steps = weights->skipped_steps;
  info.step_every = weights->learns ? (uint64_t)weights->job->step_every : 0;
  info.min_batch = (uint64_t)self->settings->min_batch;
  info.max_batch = (uint64_t)self->settings->max_batch;
  info.max_queue = (uint64_t)self->settings->max_queue;
  info.max_kept_bytes = self->settings->max_kept_bytes;
  info.lease_seconds = self->settings->lease;
  info.queued = desk_waiting(&self->queue);
  info.tickets = computer->kept.open_count;
  info.batches = computer->batches;
  bool ok = rpc_send(call, &info.base, (rpc_data){0}, true, error);
  free((void *)info.inputs);
  free((void *)info.outputs);
  return ok;
}

static bool receive(rpc_call *call, const bundle_form *form, errand *asked, status *error) {
  asked->given = buffer_create(form->row_bytes * (size_t)asked->item.rows, error);
  if (!asked->given) return false;
  struct iovec place = {asked->given->data, asked->given->size};
  return rpc_receive_data(call, (rpc_data){&place, 1}, error) && rpc_receive_end(call, error) &&
         bundle_form_check(form, place.iov_base, asked->item.rows, false, error);
}

static bool consult(front *self, rpc_call *call, const bundle_form *form, errand *asked,
                    status *error) {
  if (!desk_enter(&self->queue, error)) return false;
  bool ok = receive(call, form, asked, error) && desk_submit(&self->queue, asked, call, error);
  desk_leave(&self->queue);
  buffer_release(asked->given);
  return ok;
}

static bool reply(rpc_call *call, const ProtobufCMessage *response, const errand *asked,
                  status *error) {
  struct iovec piece = {asked->answer->data, asked->answer->size};
  return rpc_send(call, response, (rpc_data){&piece, 1}, true, error);
}

static bool check_forward(const front *self, const PbForwardRequest *request, status *error) {
  if (request->rows == 0) return status_fail(error, STATUS_INVALID, "a Forward needs a row");
  if (request->rows > (uint64_t)self->settings->max_batch) {
    return status_fail(error, STATUS_EXHAUSTED,
                       "a call may have %" PRId64 " rows (--max-batch), and this one has %" PRIu64,
                       self->settings->max_batch, request->rows);
  }
  return request->n_release <= MAX_RELEASED ||
         status_fail(error, STATUS_EXHAUSTED, "a call may release %d tickets", MAX_RELEASED);
}

static bool serve_forward(void *context, rpc_call *call, const void *message, status *error) {
  front *self = context;
  const PbForwardRequest *request = message;
  bool trains = request->train && !self->settings->is_frozen;
  if (!check_forward(self, request, error) ||
      (trains && !rpc_check_writer(call, "a Forward that trains", error))) {
    return false;
  }
  desk_release(&self->queue, request->release, request->n_release);
  errand asked = {{trains ? GROUP_TRAIN : GROUP_EVALUATE, (int64_t)request->rows},
                  .keeps = request->keep};
  bool ok = consult(self, call, &self->computer->inputs, &asked, error);
  PbForwardResponse response = PB_FORWARD_RESPONSE__INIT;
  response.ticket = asked.ticket;
  response.version = asked.version;
  ok = ok && reply(call, &response.base, &asked, error);
  if (!ok && asked.ticket) desk_release(&self->queue, &asked.ticket, 1);
  buffer_release(asked.answer);
  return ok;
}

static bool serve_backward(void *context, rpc_call *call, const void *message, status *error) {
  front *self = context;
  const PbBackwardRequest *request = message;
  ticket_facts facts;
  if (!tickets_look(&self->computer->kept, request->ticket, &facts, error) ||
      (facts.trains && !rpc_check_writer(call, "a Backward that trains", error))) {
    return false;
  }
  errand asked = {{facts.group, facts.rows},
                  .ticket = request->ticket,
                  .serial = facts.serial,
                  .request_id = request->request_id};
  bool ok = consult(self, call, &self->computer->d_outputs, &asked, error);
  PbBackwardResponse response = PB_BACKWARD_RESPONSE__INIT;
  response.version = asked.version;
  ok = ok && reply(call, &response.base, &asked, error);
  buffer_release(asked.answer);
  return ok;
}

rpc_service front_service(front *self) {
  static const rpc_method methods[] = {{"Info", serve_info, RPC_READERS},
                                       {"Forward", serve_forward, RPC_READERS},
                                       {"Backward", serve_backward, RPC_READERS},
                                       {0}};
  return (rpc_service){&pb_modules__descriptor, methods, self};
}

void front_write_metrics(page *target, void *context) {
  front *self = context;
  const runner *computer = self->computer;
  page_add(target, (metric){"module_version", "The steps of a served stage."}, NULL,
           (double)computer->weights.version);
  page_add(target, (metric){"module_queued_calls", "Calls that wait for a batch."}, NULL,
           (double)desk_waiting(&self->queue));
  page_add(target, (metric){"module_tickets", "Forwards that wait for their Backward."}, NULL,
           (double)computer->kept.open_count);
  page_add(target, (metric){"module_batches_total", "Batches that it computed."}, NULL,
           (double)computer->batches);
}
