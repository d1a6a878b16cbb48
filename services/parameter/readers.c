#include "services/parameter/readers.h"

#include <stdlib.h>
#include <unistd.h>

#include "kernels/update/arrays.h"
#include "services/base/memory.h"
#include "services/parameter/job_parts.h"
#include "services/parameter/request.h"
#include "services/rpc/message.h"

enum { LOOK_EVERY_MICROSECONDS = 50000 };

static bool serve_watch(void *context, rpc_call *call, const void *message, status *error) {
  const PbWatchRequest *asked = message;
  PbWatchResponse *last = NULL;
  bool ok = layout_check_name("job", asked->job, error);
  while (ok) {
    PbWatchResponse *now = job_parts_survey(context, asked->job);
    ok = (last && rpc_equal(last, now)) ||
         rpc_send(call, &now->base, (rpc_data){0}, asked->once, error);
    rpc_free(last);
    last = now;
    if (!ok || asked->once) break;
    usleep(LOOK_EVERY_MICROSECONDS);
    ok = !rpc_is_abandoned(call) || status_fail(error, STATUS_CANCELLED, "the call was cancelled");
  }
  rpc_free(last);
  return ok;
}

static bool send_description(rpc_call *call, const PbPullModelRequest *asked,
                             const held_parts *held, status *error) {
  const PbDefinition *first = held->parts[0].record->commit->definition;
  PbPullModelResponse response = PB_PULL_MODEL_RESPONSE__INIT;
  response.step = held->step;
  response.dtype = asked->dtype;
  response.model = first->job_part ? first->job_part->model : NULL;
  response.metadata = first->metadata;
  if (*asked->component) response.commit_metadata = held->parts[0].record->commit->info->metadata;
  for (size_t i = 0; i < held->count; i++) {
    const PbDefinition *each = held->parts[i].record->commit->definition;
    for (size_t j = 0; j < each->n_tensors; j++) {
      memory_append(response.tensors, response.n_tensors) = each->tensors[j];
    }
  }
  bool ok = rpc_send(call, &response.base, (rpc_data){0}, false, error);
  free((void *)response.tensors);
  return ok;
}

static bool send_block(rpc_call *call, const buffer *block, dtype type, status *error) {
  static const PbPullModelResponse empty = PB_PULL_MODEL_RESPONSE__INIT;
  array_span span = {.source = block->data, .count = (int64_t)(block->size / sizeof(float))};
  struct iovec bytes = {block->data, (size_t)span.count * dtype_size(type)};
  buffer *narrow = NULL;
  if (type != DTYPE_FP32) {
    narrow = buffer_create(bytes.iov_len, error);
    if (!narrow) return false;
    bytes.iov_base = span.target = narrow->data;
    arrays_cast(NULL, &span, 1, type, DTYPE_FP32);
  }
  bool ok = rpc_send(call, &empty.base, (rpc_data){&bytes, 1}, false, error);
  buffer_release(narrow);
  return ok;
}

static bool send_weights(rpc_call *call, const store_hold *commit, dtype type, status *error) {
  size_t count = store_block_count(store_hold_array_size(commit, STATE_WEIGHTS));
  bool ok = true;
  for (size_t i = 0; ok && i < count; i++) {
    buffer *block = store_hold_read(commit, STATE_WEIGHTS, i, error);
    ok = block && send_block(call, block, type, error);
    buffer_release(block);
  }
  return ok;
}

static bool serve_pull_model(void *context, rpc_call *call, const void *message, status *error) {
  const PbPullModelRequest *asked = message;
  waiter caller = request_caller(call);
  dtype type;
  held_parts held = {0};
  bool ok = dtype_from_message(asked->dtype, &type, error) &&
            job_parts_hold(context, asked, &caller, &held, error) &&
            send_description(call, asked, &held, error);
  for (size_t i = 0; ok && i < held.count; i++) {
    ok = send_weights(call, held.parts[i].hold, type, error);
  }
  job_parts_clear(&held);
  if (*asked->component) return ok || status_wrap(error, "component '%.200s'", asked->component);
  return ok || status_wrap(error, "job '%.200s'", asked->job);
}

rpc_service readers_service(catalog *components) {
  static const rpc_method methods[] = {
      {"Watch", serve_watch, RPC_READERS}, {"PullModel", serve_pull_model, RPC_READERS}, {0}};
  return (rpc_service){&pb_parameters__descriptor, methods, components};
}
