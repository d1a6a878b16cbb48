#include "services/worker/stage/passage.h"

#include "services/base/clock.h"
#include "services/base/fault.h"
#include "services/base/memory.h"

static trace_mark mark_of(const passage *self, trace_kind kind, int64_t number) {
  trace_mark mark = self->weights;
  mark.kind = (int32_t)kind;
  mark.number = number;
  return mark;
}

static void begin_span(const trail_task *task) {
  passage *self = task->context;
  self->span_edge = clock_seconds();
  watchdog_begin_pass(self->watchdog);
}

static void end_span(const trail_task *task) {
  passage *self = task->context;
  watchdog_end_pass(self->watchdog);
  trace_add(self->trace, MAXIMUM(task->began, self->span_edge), task->span);
  self->span_edge = clock_seconds();
}

void passage_note_wait(passage *self, double began, trace_mark mark) {
  trail_then(self->trail, (trail_task){end_span, self, .span = mark, .began = began});
}

static void note(passage *self, double began, trace_kind kind, int64_t number) {
  passage_note_wait(self, began, mark_of(self, kind, number));
}

bool passage_receive(passage *self, flight *current, int64_t number, status *error) {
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
static parcel *begin_result(passage *self, flight *current, link_side side, size_t size,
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
  trail_mark(self->trail, true);
  trail_then(self->trail, (trail_task){begin_span, self});
  fault_point("pass.begun");
  bool ok = is_forward ? computer->table->forward(computer, &current->pass, error)
                       : computer->table->backward(computer, &current->pass, error);
  trail_mark(self->trail, false);
  trace_kind kind = is_forward ? forward_kind(&current->pass) : TRACE_BACKWARD;
  trail_then(self->trail,
             (trail_task){end_span, self, .span = mark_of(self, kind, current->label.number)});
  return ok;
}

static void send(const trail_task *task) {
  links_send(task->context, (link_side)task->number, task->item);
}

static void give_back(const trail_task *task) {
  links_give_back(task->context, (link_side)task->number, task->item);
}

static void when_computed(const passage *self, void (*run)(const trail_task *), link_side side,
                          parcel *used) {
  if (used) trail_then(self->trail, (trail_task){run, self->links, used, side});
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
    when_computed(self, send, LINK_NEXT, output);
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
  current->pass.outlet = (module_outlet){claim};
  if (!self->is_first) {
    current->d_input = begin_result(self, current, LINK_PREVIOUS, computer->input_bytes, error);
    if (!current->d_input) return false;
    current->pass.d_input = current->d_input->tensor.array;
  }
  if (!compute(self, current, false, error)) return false;
  when_computed(self, give_back, LINK_NEXT, received);
  return true;
}

void passage_reply(const passage *self, flight *current, parcel_label reply) {
  parcel *sent = current->d_input;
  if (sent) {
    if (self->module->keeps_d_input) sent->tensor.size = 0;
    sent->label = reply;
  }
  when_computed(self, send, LINK_PREVIOUS, sent);
  passage_end(self, current);
}

void passage_end(const passage *self, flight *current) {
  when_computed(self, give_back, LINK_PREVIOUS, current->input);
  current->input = current->d_input = NULL;
}
