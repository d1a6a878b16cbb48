// Pushes, norms and steps.
#include <inttypes.h>
#include <stdlib.h>

#include "services/client/library/connection.h"
#include "services/client/library/translate.h"
#include "services/client/library/weights.h"
#include "services/client/library/writing.h"

bool wp_push(wp_component *component, const wp_data *gradient, uint64_t step, wp_call *call) {
  visit now;
  if (!handle_begin_turn(component, &now, call)) return false;
  writing push = {component, &now};
  PbPushRequest request = PB_PUSH_REQUEST__INIT;
  request.component = component->name;
  request.writer = &push.writer;
  request.gradient = &push.gradient;
  bool ok = (gradient || status_fail(&now.error, STATUS_INVALID, "a push needs a gradient")) &&
            writing_begin(&push, gradient, step, false) &&
            writing_send(&push, (client_request){&request}, NULL);
  payload_clear(&push.data);
  return handle_end_turn(component, &now, ok);
}

// Fills in *expected if it is 0.
static bool expect_pushes(const writing *call, uint64_t *expected) {
  const wp_component *handle = call->handle;
  uint64_t contributors = handle->settings->independent ? 0 : handle->writer.contributors;
  if (*expected) return true;
  *expected = contributors * (call->entry.sequence - !call->entry.has_gradient);
  return *expected || contributors <= 1 ||
         status_fail(&call->now->error, STATUS_INVALID,
                     "this contributor has pushed nothing to step %" PRIu64
                     ", so it must state expected_pushes",
                     call->entry.step);
}

bool wp_measure(wp_component *component, uint64_t expected_pushes, double *squared_norm,
                wp_call *call) {
  visit now;
  if (!handle_begin_turn(component, &now, call)) return false;
  writing measure = {component, &now};
  PbMeasureRequest request = PB_MEASURE_REQUEST__INIT;
  request.component = component->name;
  request.writer = &measure.writer;
  request.expected_pushes = expected_pushes;
  PbMeasureResponse *response = NULL;
  bool ok = writing_peek(&measure) && expect_pushes(&measure, &request.expected_pushes) &&
            visit_exchange(&now, (client_request){&request}, (void *)&response);
  if (ok) *squared_norm = response->squared_norm;
  rpc_free(response);
  return handle_end_turn(component, &now, ok);
}

// A step's message, with all that it points to.
typedef struct step_order {
  PbStepRequest message;
  weights_order weights;
  PbCommitOptions commit;
  PbStashKey key;
  PbView key_view;
} step_order;

static void name_stash(step_order *self, const wp_step_options *options) {
  if (options->stash) {
    self->message.gap_case = PB_STEP_REQUEST__GAP_STASH;
    self->message.stash = options->stash;
    self->message.release_stash = !options->keep_stash;
  } else if (options->declared_stash) {
    const wp_declared *declared = options->declared_stash;
    self->key_view = translate_view(declared->dtype, &declared->prediction);
    pb_stash_key__init(&self->key);
    self->key.version = options->declared_version;
    self->key.view = &self->key_view;
    self->message.gap_case = PB_STEP_REQUEST__GAP_DECLARED_STASH;
    self->message.declared_stash = &self->key;
  }
}

static bool prepare_step(step_order *self, writing *step, const wp_step_options *options) {
  PbStepRequest *message = &self->message;
  message->component = step->handle->name;
  message->writer = &step->writer;
  if (options->gradient) message->gradient = &step->gradient;
  message->expected_pushes = options->expected_pushes;
  message->divisor = options->divisor;
  message->rates = (double *)options->rates;
  message->n_rates = options->rate_count;
  if (options->optimizer) message->optimizer = (char *)options->optimizer;
  if (options->total_squared_norm) {
    message->clipping_case = PB_STEP_REQUEST__CLIPPING_TOTAL_SQUARED_NORM;
    message->total_squared_norm = *options->total_squared_norm;
  }
  name_stash(self, options);
  message->stashes = translate_declared(options->declared, options->declared_count);
  message->n_stashes = options->declared_count;
  message->commit = translate_commit_options(options->commit, &self->commit);
  message->based_on = options->based_on ? *options->based_on : step->entry.based_on;
  if (options->weights) message->weights = &self->weights.message;
  return expect_pushes(step, &message->expected_pushes) &&
         (!options->weights ||
          weights_prepare(&self->weights, options->weights, &step->view, step->now));
}

static void report(wp_component *self, const PbStepResponse *response, wp_weights *weights,
                   wp_step_result *result) {
  handle_see(self, response->generation, response->version, false);
  if (weights) {
    weights->version = response->weights_version;
    weights->stash = response->stash;
    handle_see(self, response->generation, weights->version, true);
  }
  if (!result) return;
  *result = (wp_step_result){response->version, response->grad_norm,     response->gap,
                             response->skipped, response->skipped_steps, response->rate};
}

bool wp_step(wp_component *component, const wp_step_options *options, wp_step_result *result,
             wp_call *call) {
  static const wp_step_options defaults;
  if (!options) options = &defaults;
  visit now;
  if (!handle_begin_turn(component, &now, call)) return false;
  writing step = {component, &now};
  step_order order = {PB_STEP_REQUEST__INIT};
  payload *room = &order.weights.room;
  PbStepResponse *response = NULL;
  bool ok = writing_begin(&step, options->gradient, options->step, true) &&
            prepare_step(&order, &step, options) &&
            writing_send(&step, (client_request){&order.message, .receive = payload_room(room)},
                         (void *)&response);
  if (ok) {
    payload_deliver(room, component->service->threads);
    report(component, response, options->weights, result);
  }
  rpc_free(response);
  free((void *)order.message.stashes);
  payload_clear(room);
  payload_clear(&step.data);
  return handle_end_turn(component, &now, ok);
}
