#include "services/parameter/handlers.h"

#include <stdlib.h>

#include "kernels/update/arrays.h"
#include "services/base/memory.h"
#include "services/parameter/commit.h"
#include "services/parameter/load.h"
#include "services/parameter/receipt.h"
#include "services/parameter/request.h"
#include "services/parameter/withdraw.h"
#include "services/rpc/message.h"

static const PbEmpty empty = PB_EMPTY__INIT;
static const PbDescribeRequest briefly = {PROTOBUF_C_MESSAGE_INIT(&pb_describe_request__descriptor),
                                          .brief = true};

static bool check_not_replica(const catalog *components, status *error) {
  const char *leader = components->shared.leader;
  return !leader ||
         status_fail(error, STATUS_CONFLICT,
                     "this service is a replica and only serves reads: write to %s", leader);
}

static bool receive_weights(const request *self, PbDtype wire_type, state *into, status *error) {
  dtype type;
  if (!dtype_from_message(wire_type, &type, error)) return false;
  if (type == DTYPE_FP32)
    return transfer_receive_array(&self->in, into->arrays[STATE_WEIGHTS], error);
  paged *narrow = transfer_receive_whole(&self->in, stash_bytes(into->definition, type), error);
  if (!narrow) return false;
  paging pass = {0};
  array_span span = {.target = paging_write(&pass, into->arrays[STATE_WEIGHTS]),
                     .count = into->definition->tensors.elements};
  span.source = paging_read(&pass, narrow);
  array_pass cast = {&span, 1, DTYPE_FP32, type, .feed = paging_feed(&pass)};
  paged_release(narrow);
  return paging_end(&pass, arrays_run(self->in.means->threads, &cast, error), error);
}

static bool fill_stashes(const snapshot *content, resources *shared, status *error) {
  for (size_t i = 0; i < content->stashes.count; i++) {
    const stash *each = &content->stashes.items[i];
    if (!pull_predict(content->state, NULL, each->view, each->content, shared, error)) return false;
  }
  return true;
}

static bool handle_create(request *self, const void *message, status *error) {
  const PbCreateRequest *create = message;
  if (!commit_check_options(create->commit, error)) return false;
  PbState fresh = PB_STATE__INIT;
  fresh.definition = create->definition;
  resources *shared = &self->components->shared;
  snapshot content = {.state = state_from_message(&fresh, &shared->room, error)};
  if (!content.state) return false;
  bool ok = pull_declare(content.state->definition, 0, create->stashes, create->n_stashes,
                         &shared->room, &content.stashes, error) &&
            receive_weights(self, create->dtype, content.state, error);
  if (ok) state_zero_moments(content.state, shared->threads);
  ok = ok && fill_stashes(&content, shared, error);
  self->is_created = ok && commit_first(self->target, &content, create->commit, error);
  snapshot_clear(&content);
  return self->is_created && request_reply_description(self, &briefly, error);
}

static bool handle_describe(request *self, const void *message, status *error) {
  return request_reply_description(self, message, error);
}

static bool handle_delete(request *self, const void *message, status *error) {
  const PbDeleteRequest *wanted = message;
  if (!commit_delete(self->target, wanted->generation, &self->caller, error)) return false;
  catalog_remove(self->components, self->target);
  return request_reply(self, &empty, NULL, error);
}

static bool handle_pull(request *self, const void *message, status *error) {
  const PbPullRequest *pull = message;
  if (pull->weights && pull->weights->stash &&
      !(rpc_check_writer(self->in.call, "stashes", error) &&
        check_not_replica(self->components, error))) {
    return false;
  }
  PbPullResponse response = PB_PULL_RESPONSE__INIT;
  response.generation = pull->generation;
  self->definition = component_definition(self->target, &response.generation, error);
  bool knows_type = pull->source_case != PB_PULL_REQUEST__SOURCE_STASH;
  weights result = {0};
  bool ok = self->definition &&
            request_prepare_weights(self, pull->weights, knows_type, &result, error) &&
            pull_weights(self->target, pull, response.generation, &self->caller, &result, error);
  response.version = result.version;
  response.stash = result.stash;
  response.dtype = (PbDtype)result.type;
  ok = ok && request_reply(self, &response, &result, error);
  weights_clear(&result);
  return ok;
}

static bool handle_push(request *self, const void *message, status *error) {
  static const PbGradient all_in_fp32 = PB_GRADIENT__INIT;
  const PbPushRequest *push = message;
  writer from;
  if (!request_identify(self, push->writer, &from, error) ||
      !request_receive_gradient(self, push->gradient ? push->gradient : &all_in_fp32, error) ||
      !push_gradient(self->target, &from, &self->gradient, error)) {
    return false;
  }
  PbPushResponse response = PB_PUSH_RESPONSE__INIT;
  response.step = from.id.step;
  response.sequence = from.id.sequence;
  return request_reply(self, &response, NULL, error);
}

static bool handle_measure(request *self, const void *message, status *error) {
  const PbMeasureRequest *measure = message;
  PbMeasureResponse response = PB_MEASURE_RESPONSE__INIT;
  writer from;
  return request_identify(self, measure->writer, &from, error) &&
         push_measure(self->target, &from, measure->expected_pushes, &response.squared_norm,
                      error) &&
         request_reply(self, &response, NULL, error);
}

static bool handle_step(request *self, const void *message, status *error) {
  step_call call = {.request = message};
  const PbWeightsRequest *wanted = call.request->weights;
  bool ok = request_identify(self, call.request->writer, &call.from, error) &&
            (!wanted || request_prepare_weights(self, wanted, true, &call.weights, error)) &&
            request_receive_gradient(self, call.request->gradient, error);
  call.carried = self->gradient;
  ok = ok && step_run(self->target, &call, error);
  gradient_destroy(self->gradient);
  self->gradient = NULL;

  PbStepResponse response = PB_STEP_RESPONSE__INIT;
  receipt_describe_answer(&call.answer, &response);
  response.generation = call.from.generation;
  response.stash = call.weights.stash;
  response.weights_version = call.weights.version;
  ok = ok && request_reply(self, &response, wanted ? &call.weights : NULL, error);
  weights_clear(&call.weights);
  return ok;
}

static bool handle_withdraw(request *self, const void *message, status *error) {
  const PbWithdrawRequest *withdraw = message;
  writer from;
  bool counted;
  if (!request_identify(self, withdraw->writer, &from, error) ||
      !withdraw_run(self->target, &from, withdraw, &counted, error)) {
    return false;
  }
  PbWithdrawResponse response = PB_WITHDRAW_RESPONSE__INIT;
  response.counted = counted;
  return request_reply(self, &response, NULL, error);
}

static bool handle_release(request *self, const void *message, status *error) {
  return commit_release(self->target, message, &self->caller, error) &&
         request_reply(self, &empty, NULL, error);
}

static bool handle_commit(request *self, const void *message, status *error) {
  static const PbCommitOptions defaults = PB_COMMIT_OPTIONS__INIT;
  const PbCommitRequest *commit = message;
  PbCommitInfo info;
  return commit_now(self->target, commit->options ? commit->options : &defaults, commit->generation,
                    &self->caller, &info, error) &&
         request_reply(self, &info, NULL, error);
}

static bool handle_rewind(request *self, const void *message, status *error) {
  const PbRewindRequest *rewind = message;
  PbDescribeRequest options = PB_DESCRIBE_REQUEST__INIT;
  options.commit_metadata = rewind->commit_metadata;
  return commit_rewind(self->target, rewind, &self->caller, error) &&
         request_reply_description(self, &options, error);
}

static bool handle_get_state(request *self, const void *message, status *error) {
  const PbGetStateRequest *get = message;
  PbGetStateResponse response = PB_GET_STATE_RESPONSE__INIT;
  response.generation = get->generation;
  state *pinned = component_pin(self->target, &self->caller, &response.generation, error);
  if (!pinned) return false;
  response.state = state_describe(pinned);
  paging pass = {0};
  update_state arrays = state_read(pinned, &pass);
  struct iovec *pieces = state_pieces(pinned, &arrays, response.state, error);
  rpc_data data = {pieces, get->describe_only ? 0 : 1 + response.state->n_moments};
  bool ok = pieces && transfer_reply(&self->out, &response, data, paging_feed(&pass), error);
  ok = paging_end(&pass, ok, error);
  free(pieces);
  rpc_free(response.state);
  state_release(pinned);
  return ok;
}

// The moments are touched only once the weights have really come.
static bool receive_state(const transfer *in, state *into, const PbState *message, status *error) {
  paging pass = {0};
  update_state arrays = state_write(into, &pass);
  struct iovec *pieces = state_pieces(into, &arrays, message, error);
  if (!pieces) return paging_end(&pass, false, error);
  rpc_data moments = {pieces + 1, message->n_moments, .before = pieces->iov_len};
  rpc_data first = {pieces, 1, .after = rpc_data_size(moments)};
  bool ok = transfer_receive(in, first, paging_feed(&pass), error);
  if (ok) state_zero_moments(into, in->means->threads);
  ok = ok && (!first.after || transfer_receive(in, moments, paging_feed(&pass), error));
  free(pieces);
  return paging_end(&pass, ok, error);
}

static bool handle_set_state(request *self, const void *message, status *error) {
  const PbSetStateRequest *set = message;
  if (!commit_check_options(set->commit, error)) return false;
  resources *shared = &self->components->shared;
  snapshot content = {.state = state_from_message(set->state, &shared->room, error)};
  bool ok = content.state &&
            pull_declare(content.state->definition, content.state->version, set->stashes,
                         set->n_stashes, &shared->room, &content.stashes, error) &&
            receive_state(&self->in, content.state, set->state, error) &&
            fill_stashes(&content, shared, error) &&
            commit_replace(self->target, &content, set, &self->caller, error);
  snapshot_clear(&content);
  return ok && request_reply_description(self, &briefly, error);
}

static void add_description(component *each, void *context) {
  PbListResponse *list = context;
  status absent;
  PbComponent *description = component_describe(each, &briefly, &absent);
  if (description) memory_append(list->components, list->n_components) = description;
}

static bool serve_list(void *context, rpc_call *call, const void *message, status *error) {
  (void)message;
  const handlers *self = context;
  PbListResponse list = PB_LIST_RESPONSE__INIT;
  catalog_each(self->components, add_description, &list);
  pthread_mutex_lock(&self->components->lock);
  status trouble = self->components->shared.leader_error;
  pthread_mutex_unlock(&self->components->lock);
  list.leader = self->components->shared.leader;
  list.leader_error = trouble.message;
  bool ok = rpc_send(call, &list.base, (rpc_data){0}, true, error);
  for (size_t i = 0; i < list.n_components; i++) rpc_free(list.components[i]);
  free((void *)list.components);
  return ok;
}

// The name is looked up only after the load, since it may be new.
static bool serve_load(void *context, rpc_call *call, const void *message, status *error) {
  const handlers *self = context;
  const PbLoadFromPeersRequest *load = message;
  waiter caller = request_caller(call);
  if (!check_not_replica(self->components, error)) return false;
  if (!load_component(self->components, load, &caller, error)) {
    return status_wrap(error, "component '%.200s'", load->component);
  }
  PbDescribeRequest describe = PB_DESCRIBE_REQUEST__INIT;
  describe.component = load->component;
  return request_run(self, call, &describe.base, false, handle_describe, error);
}

static bool serve_share(void *context, rpc_call *call, const void *message, status *error) {
  (void)message;
  const handlers *self = context;
  PbShareResponse response = PB_SHARE_RESPONSE__INIT;
  response.socket = (char *)region_registry_socket(self->regions);
  return rpc_send(call, &response.base, (rpc_data){0}, true, error);
}

// The methods that are about one component.
#define COMPONENT_METHODS(X)          \
  X(Create, create, RPC_WRITERS)      \
  X(Describe, describe, RPC_READERS)  \
  X(Delete, delete, RPC_WRITERS)      \
  X(Pull, pull, RPC_READERS)          \
  X(Push, push, RPC_WRITERS)          \
  X(Measure, measure, RPC_WRITERS)    \
  X(Step, step, RPC_WRITERS)          \
  X(Withdraw, withdraw, RPC_WRITERS)  \
  X(Release, release, RPC_WRITERS)    \
  X(Commit, commit, RPC_WRITERS)      \
  X(Rewind, rewind, RPC_WRITERS)      \
  X(GetState, get_state, RPC_READERS) \
  X(SetState, set_state, RPC_WRITERS)

#define DEFINE(method, name, access)                                                            \
  static bool serve_##name(void *context, rpc_call *call, const void *message, status *error) { \
    request_handler *handler = handle_##name;                                                   \
    return ((access) != RPC_WRITERS ||                                                          \
            check_not_replica(((handlers *)context)->components, error)) &&                     \
           request_run(context, call, message, handler == handle_create, handler, error);       \
  }
COMPONENT_METHODS(DEFINE)

#define ENTRY(method, name, access) {#method, serve_##name, access},
static const rpc_method methods[] = {
    COMPONENT_METHODS(ENTRY) ENTRY(List, list, RPC_READERS) ENTRY(LoadFromPeers, load, RPC_WRITERS)
        ENTRY(Share, share, RPC_WRITERS){0},
};

rpc_service handlers_service(handlers *self) {
  return (rpc_service){&pb_parameters__descriptor, methods, self};
}
