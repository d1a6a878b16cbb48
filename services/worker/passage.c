#include "services/worker/passage.h"

#include "services/base/clock.h"

static void note(const passage *self, double began, trace_kind kind, int64_t number) {
  trace_mark mark = self->weights;
  mark.kind = (int32_t)kind;
  mark.number = number;
  trace_add(self->trace, began, mark);
}

bool passage_receive(const passage *self, flight *current, int64_t number, status *error) {
  double began = clock_seconds();
  current->input = links_receive(self->links, LINK_PREVIOUS, number, error);
  note(self, began, TRACE_WAIT_INPUT, number);
  if (!current->input) return false;
  current->label = current->input->label;
  current->pass.input = current->input->tensor.array;
  current->pass.input_size = current->input->tensor.size;
  return true;
}

static void *claim(void *context, size_t size, status *error) {
  parcel *outgoing = context;
  if (outgoing) return parcel_resize(outgoing, size, error) ? outgoing->tensor.array : NULL;
  status_set(error, STATUS_INTERNAL, "there is no stage to send a result to");
  return NULL;
}

// Makes a parcel of `size` bytes the place for the pass's result.
static parcel *begin_result(const passage *self, flight *current, link_side side, size_t size,
                            status *error) {
  double began = clock_seconds();
  parcel *outgoing = links_begin_send(self->links, side, error);
  note(self, began, TRACE_WAIT_LINK, current->label.number);
  current->pass.outlet.context = outgoing;
  return outgoing && parcel_resize(outgoing, current->is_empty ? 0 : size, error) ? outgoing : NULL;
}

static trace_kind forward_kind(const module_pass *pass) {
  if (pass->mode == MODULE_EVALUATE) return TRACE_EVALUATE;
  return pass->is_repeat ? TRACE_RECOMPUTE : TRACE_FORWARD;
}

static bool compute(passage *self, flight *current, bool is_forward, status *error) {
  if (current->is_empty) return true;
  module *computer = self->module;
  double began = clock_seconds();
  bool ok = is_forward ? computer->table->forward(computer, &current->pass, error)
                       : computer->table->backward(computer, &current->pass, error);
  self->busy_seconds += clock_seconds() - began;
  note(self, began, is_forward ? forward_kind(&current->pass) : TRACE_BACKWARD,
       current->label.number);
  return ok;
}

bool passage_forward(passage *self, flight *current, status *error) {
  module *computer = self->module;
  parcel *output = NULL;
  current->pass.outlet = (module_outlet){claim};
  if (!self->is_last) {
    output = begin_result(self, current, LINK_NEXT, computer->output_bytes, error);
    if (!output) return false;
    current->pass.output = output->tensor.array;
  }
  if (!compute(self, current, true, error)) return false;
  if (!output) return true;
  if (current->pass.is_repeat) {
    links_cancel_send(self->links, LINK_NEXT, output);
  } else {
    output->label = current->label;
    links_send(self->links, LINK_NEXT, output);
  }
  return true;
}

bool passage_backward(passage *self, flight *current, parcel_label *reply, status *error) {
  module *computer = self->module;
  parcel *received = NULL;
  if (!self->is_last) {
    double began = clock_seconds();
    received = links_receive(self->links, LINK_NEXT, current->label.number, error);
    note(self, began, TRACE_WAIT_GRADIENT, current->label.number);
    if (!received) return false;
    *reply = received->label;
    current->pass.d_output = received->tensor.array;
    current->pass.d_output_size = received->tensor.size;
  }
  parcel *sent = NULL;
  current->pass.outlet = (module_outlet){claim};
  if (!self->is_first) {
    sent = begin_result(self, current, LINK_PREVIOUS, computer->input_bytes, error);
    if (!sent) return false;
    current->pass.d_input = sent->tensor.array;
  }
  if (!compute(self, current, false, error)) return false;
  if (sent) {
    if (computer->keeps_d_input) sent->tensor.size = 0;
    sent->label = *reply;
    links_send(self->links, LINK_PREVIOUS, sent);
  }
  if (received) links_give_back(self->links, LINK_NEXT, received);
  passage_end(self, current);
  return true;
}

void passage_end(const passage *self, flight *current) {
  if (current->input) links_give_back(self->links, LINK_PREVIOUS, current->input);
  current->input = NULL;
}
