#include "services/rpc/core.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "services/base/clock.h"
#include "services/base/memory.h"
#include "services/base/thread.h"
#include "services/rpc/handshake.h"

enum { INTERRUPT_CHECK_MS = 50 };

// Where several of gRPC's codes share one of ours, the first is the one that is sent.
static const struct {
  status_code ours;
  grpc_status_code grpc;
} codes[] = {
    {STATUS_OK, GRPC_STATUS_OK},
    {STATUS_INVALID, GRPC_STATUS_INVALID_ARGUMENT},
    {STATUS_NOT_FOUND, GRPC_STATUS_NOT_FOUND},
    {STATUS_EXISTS, GRPC_STATUS_ALREADY_EXISTS},
    {STATUS_CONFLICT, GRPC_STATUS_FAILED_PRECONDITION},
    {STATUS_EXHAUSTED, GRPC_STATUS_RESOURCE_EXHAUSTED},
    {STATUS_UNSUPPORTED, GRPC_STATUS_UNIMPLEMENTED},
    {STATUS_UNAVAILABLE, GRPC_STATUS_UNAVAILABLE},
    {STATUS_DEADLINE, GRPC_STATUS_DEADLINE_EXCEEDED},
    {STATUS_CANCELLED, GRPC_STATUS_CANCELLED},
    {STATUS_DAMAGED, GRPC_STATUS_DATA_LOSS},
    {STATUS_INTERNAL, GRPC_STATUS_INTERNAL},
    {STATUS_UNAUTHENTICATED, GRPC_STATUS_UNAUTHENTICATED},
    {STATUS_DENIED, GRPC_STATUS_PERMISSION_DENIED},
};

grpc_status_code core_code_to_grpc(status_code code) {
  for (size_t i = 0; i < ARRAY_LENGTH(codes); i++) {
    if (codes[i].ours == code) return codes[i].grpc;
  }
  return GRPC_STATUS_INTERNAL;
}

static status_code code_from_grpc(grpc_status_code code) {
  for (size_t i = 0; i < ARRAY_LENGTH(codes); i++) {
    if (codes[i].grpc == code) return codes[i].ours;
  }
  return STATUS_INTERNAL;
}

#define SETTING(name, number) {.type = GRPC_ARG_INTEGER, .key = (name), .value.integer = (number)}

static grpc_arg settings[] = {
    SETTING(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, WIRE_MAX_MESSAGE_BYTES),
    SETTING(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20),
    SETTING(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 8 << 20),
    // Otherwise a second server on a port would silently take a share of the first one's clients.
    SETTING(GRPC_ARG_ALLOW_REUSEPORT, 0),
    // Retries would hold on to the callers' memory after a send has returned.
    SETTING(GRPC_ARG_ENABLE_RETRIES, 0),
    SETTING(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
    SETTING(GRPC_ARG_ENABLE_CHANNELZ, 0),
    SETTING(GRPC_ARG_MINIMAL_STACK, 1),
    SETTING(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 20000),
    SETTING(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100),
    SETTING(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000),
    // Calls may wait for hours, so only pings can tell that the other machine has vanished.
    SETTING(GRPC_ARG_KEEPALIVE_TIME_MS, 30000),
    SETTING(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 60000),
    SETTING(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0),
    SETTING(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0),
};

// gRPC takes these only from the environment, and only as it starts. It is shown a copy, so that
// neither another gRPC in the process nor a child finds them.
static void start_with_defaults(void) {
  static char *defaults[] = {
      // With the EventEngine a small call takes longer, and milliseconds when processors are busy.
      "GRPC_EXPERIMENTS=-event_engine_client,-event_engine_listener",
      "GRPC_VERBOSITY=NONE",
  };
  static char **copy;  // never freed, since another thread may be in getenv
  size_t count = 0;
  char **original = environ;
  for (char **each = original; each && *each; each++) memory_append(copy, count) = *each;
  for (size_t i = 0; i < ARRAY_LENGTH(defaults); i++) memory_append(copy, count) = defaults[i];
  memory_append(copy, count) = NULL;
  environ = copy;
  grpc_init();
  if (environ == copy) environ = original;
}

static void start_without_signals(void) {
  sigset_t previous = thread_block_signals();
  start_with_defaults();
  thread_restore_signals(&previous);
}

void core_start(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_without_signals);
}

grpc_channel_args core_settings_with(grpc_arg more) {
  grpc_channel_args all = {0};
  for (size_t i = 0; i < ARRAY_LENGTH(settings); i++)
    memory_append(all.args, all.num_args) = settings[i];
  memory_append(all.args, all.num_args) = more;
  return all;
}

// By the clock, since a long stream never waits long for one batch.
static void check_interruption(rpc_call *call) {
  if (!call->limits.interrupted || clock_seconds() < call->next_check_at) return;
  call->next_check_at = clock_seconds() + INTERRUPT_CHECK_MS * 0.5e-3;
  if (call->limits.interrupted(call->limits.context)) rpc_cancel(call);
}

bool core_run(rpc_call *call, const grpc_op *operations, size_t count) {
  void *tag = (void *)operations;
  if (grpc_call_start_batch(call->core, operations, count, tag, NULL) != GRPC_CALL_OK) return false;
  for (;;) {
    gpr_timespec deadline = gpr_inf_future(GPR_CLOCK_MONOTONIC);
    if (call->limits.interrupted) {
      deadline = gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                              gpr_time_from_millis(INTERRUPT_CHECK_MS, GPR_TIMESPAN));
    }
    grpc_event event = grpc_completion_queue_pluck(call->queue, tag, deadline, NULL);
    check_interruption(call);
    if (event.type == GRPC_OP_COMPLETE) return event.success;
  }
}

void core_send_status(rpc_call *call, const status *outcome) {
  if (call->has_status) return;
  call->has_status = true;
  grpc_slice details = grpc_slice_from_copied_string(outcome->code ? outcome->message : "");
  grpc_op operations[] = {
      {.op = GRPC_OP_SEND_STATUS_FROM_SERVER,
       .data.send_status_from_server = {.status = core_code_to_grpc(outcome->code),
                                        .status_details = &details}},
      {.op = GRPC_OP_SEND_INITIAL_METADATA},
  };
  core_run(call, operations, call->sent_metadata ? 1 : 2);
  grpc_slice_unref(details);
}

static void await_status(rpc_call *call) {
  grpc_metadata_array trailers;
  grpc_metadata_array_init(&trailers);
  grpc_status_code code = GRPC_STATUS_INTERNAL;
  grpc_slice details = grpc_empty_slice();
  grpc_op operations[] = {
      {.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
       .data.recv_status_on_client = {&trailers, &code, &details}},
      {.op = GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&call->metadata}},
  };
  core_run(call, operations, call->received_metadata ? 1 : 2);
  status_set(&call->outcome, code_from_grpc(code), "%.*s", (int)GRPC_SLICE_LENGTH(details),
             (const char *)GRPC_SLICE_START_PTR(details));
  if (code == GRPC_STATUS_UNAVAILABLE) {
    handshake_explain(call->address, call->credentials, &call->outcome);
    status_add_context(&call->outcome, "cannot reach %s", call->address);
  } else if (code == GRPC_STATUS_UNAUTHENTICATED) {
    status_add_context(&call->outcome, "%s refuses the call", call->address);
  } else if (code == GRPC_STATUS_DEADLINE_EXCEEDED) {
    status_set(&call->outcome, STATUS_DEADLINE, "no answer from %s within %g seconds",
               call->address, call->limits.timeout_seconds);
  }
  grpc_slice_unref(details);
  grpc_metadata_array_destroy(&trailers);
}

bool core_receive_status(rpc_call *call, status *error) {
  if (!call->has_status) await_status(call);
  call->has_status = true;
  if (call->outcome.code == STATUS_OK) return true;
  *error = call->outcome;
  return false;
}

rpc_call *core_call_create(void) {
  rpc_call *call = memory_new(rpc_call, 1);
  call->queue = grpc_completion_queue_create_for_pluck(NULL);
  grpc_metadata_array_init(&call->metadata);
  call->next_check_at = clock_seconds() + INTERRUPT_CHECK_MS * 1e-3;
  return call;
}

void core_call_destroy(rpc_call *call) {
  wire_clear(&call->inbox);
  grpc_metadata_array_destroy(&call->metadata);
  if (call->core) grpc_call_unref(call->core);
  grpc_completion_queue_shutdown(call->queue);
  grpc_completion_queue_destroy(call->queue);
  free(call);
}
