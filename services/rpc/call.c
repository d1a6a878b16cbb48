#include "services/rpc/call.h"

#include "services/base/memory.h"
#include "services/rpc/core.h"
#include "services/rpc/traffic.h"

// Small enough to stay in the cache between the socket and its place.
enum { MESSAGE_DATA_BYTES = 1 << 20 };

size_t rpc_data_size(rpc_data data) {
  size_t size = 0;
  for (size_t i = 0; i < data.count; i++) size += data.pieces[i].iov_len;
  return size;
}

// Takes the next message's bytes, or NULL at the end of the stream. False if the call broke.
static bool fetch(rpc_call *call, grpc_byte_buffer **bytes) {
  *bytes = NULL;
  if (call->received_end) return true;
  grpc_op operations[] = {
      {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message = {bytes}},
      {.op = GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = {&call->metadata}},
  };
  bool ok = core_run(call, operations, call->is_server || call->received_metadata ? 1 : 2);
  call->received_metadata = true;
  call->received_end = !*bytes;
  return ok || *bytes;
}

static bool report_break(rpc_call *call, status *error) {
  if (call->is_server) return status_fail(error, STATUS_CANCELLED, "the call was cancelled");
  // The status, which has the cause, comes only after any messages that are still unread.
  for (grpc_byte_buffer *bytes; fetch(call, &bytes) && bytes;) grpc_byte_buffer_destroy(bytes);
  if (!core_receive_status(call, error)) return false;
  return status_fail(error, STATUS_INTERNAL, "%s ended the call early", call->address);
}

static bool send_one(rpc_call *call, grpc_byte_buffer *bytes, bool last) {
  grpc_op operations[3];
  size_t count = 0;
  if (!call->sent_metadata) {
    operations[count++] =
        (grpc_op){.op = GRPC_OP_SEND_INITIAL_METADATA,
                  .data.send_initial_metadata = {call->token != NULL, call->token}};
  }
  operations[count++] = (grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message = {bytes}};
  if (last) {
    operations[count++] = (grpc_op){.op = call->is_server ? GRPC_OP_SEND_STATUS_FROM_SERVER
                                                          : GRPC_OP_SEND_CLOSE_FROM_CLIENT};
    call->has_status |= call->is_server;
  }
  call->sent_metadata = true;
  bool ok = core_run(call, operations, count);
  grpc_byte_buffer_destroy(bytes);
  return ok;
}

bool rpc_send(rpc_call *call, const ProtobufCMessage *message, rpc_data data, bool last,
              status *error) {
  wire_cursor cursor = {.data = data};
  size_t left = rpc_data_size(data);
  do {
    size_t size = MINIMUM(left, MESSAGE_DATA_BYTES);
    left -= size;
    if (!send_one(call, wire_encode(message, &cursor, size), last && left == 0)) {
      return report_break(call, error);
    }
    traffic_count_bytes(TRAFFIC_SOCKET, size, 0);
    message = NULL;
  } while (left);
  return true;
}

bool rpc_send_end(rpc_call *call, status *error) {
  return core_run(call, &(grpc_op){.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT}, 1) ||
         report_break(call, error);
}

static bool refuse_extra_data(status *error) {
  return status_fail(error, STATUS_INVALID, "more tensor data came than the tensors hold");
}

// Moves the next message into the inbox, or sets `received_end` if the stream has ended well.
static bool advance(rpc_call *call, const ProtobufCMessageDescriptor *type,
                    ProtobufCMessage **message, status *error) {
  if (call->inbox.data_left) return refuse_extra_data(error);
  wire_clear(&call->inbox);
  grpc_byte_buffer *bytes;
  if (!fetch(call, &bytes)) return report_break(call, error);
  if (bytes) return wire_decode(&call->inbox, bytes, type, message, error);
  if (!call->is_server) return core_receive_status(call, error);
  return !rpc_is_abandoned(call) || report_break(call, error);
}

bool rpc_receive_next(rpc_call *call, const ProtobufCMessageDescriptor *type, void *message,
                      status *error) {
  ProtobufCMessage *received = NULL;
  bool ok = advance(call, type, &received, error);
  *(void **)message = received;
  return ok;
}

bool rpc_receive(rpc_call *call, const ProtobufCMessageDescriptor *type, void *message,
                 status *error) {
  if (!rpc_receive_next(call, type, message, error)) return false;
  return *(void **)message || status_fail(error, STATUS_INVALID, "no %s came", type->name);
}

bool rpc_receive_data(rpc_call *call, rpc_data data, status *error) {
  size_t whole = data.before + rpc_data_size(data) + data.after;
  size_t total = data.before;
  for (size_t i = 0; i < data.count; i++) {
    const struct iovec *piece = &data.pieces[i];
    for (size_t done = 0; done < piece->iov_len;) {
      if (!call->inbox.data_left && !advance(call, NULL, NULL, error)) return false;
      if (call->received_end) {
        return status_fail(error, STATUS_INVALID,
                           "%zu bytes of tensor data came, where the tensors hold %zu",
                           total + done, whole);
      }
      done += wire_read(&call->inbox, (char *)piece->iov_base + done, piece->iov_len - done, whole);
      if (!call->inbox.data_left && !call->is_server) wire_hold_heaps(&call->inbox);
    }
    traffic_count_bytes(TRAFFIC_SOCKET, 0, piece->iov_len);
    total += piece->iov_len;
  }
  return true;
}

bool rpc_receive_end(rpc_call *call, status *error) {
  do {
    if (!advance(call, NULL, NULL, error)) return false;
  } while (!call->received_end);
  return true;
}

void rpc_cancel(rpc_call *call) { grpc_call_cancel(call->core, NULL); }

bool rpc_check_writer(const rpc_call *call, const char *what, status *error) {
  return call->may_write ||
         status_fail(error, STATUS_DENIED, "a read-only token does not allow %s", what);
}

bool rpc_is_abandoned(rpc_call *call) {
  if (!call->closed) {
    grpc_event event = grpc_completion_queue_pluck(call->queue, &call->closed,
                                                   gpr_inf_past(GPR_CLOCK_MONOTONIC), NULL);
    call->closed = event.type == GRPC_OP_COMPLETE;
  }
  return call->closed && call->cancelled;
}
