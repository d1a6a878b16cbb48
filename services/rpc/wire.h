// Protobuf's wire format over gRPC's slices, as far as it takes to keep tensor data apart.
#ifndef SERVICES_RPC_WIRE_H
#define SERVICES_RPC_WIRE_H

#include <grpc/byte_buffer.h>

#include "services/rpc/call.h"

// Descriptions of very many tensors are the only messages past gRPC's default limit.
enum { WIRE_MAX_MESSAGE_BYTES = 128 << 20 };

// A place in a list of pieces. Starts as {.data = ...}.
typedef struct wire_cursor {
  rpc_data data;
  size_t piece, offset;
} wire_cursor;

// A message of `fields` (or of none, if NULL) and the next `size` bytes at the cursor. The result
// points into the cursor's memory.
grpc_byte_buffer *wire_encode(const ProtobufCMessage *fields, wire_cursor *cursor, size_t size);

// A received message, with what is left of its tensor data. Starts as {0}.
typedef struct wire_message {
  grpc_byte_buffer *bytes;
  struct iovec *slices;
  wire_cursor cursor;
  size_t data_left;
} wire_message;

// Takes over `bytes`. With a `type`, it unpacks the other fields into *fields.
bool wire_decode(wire_message *self, grpc_byte_buffer *bytes,
                 const ProtobufCMessageDescriptor *type, ProtobufCMessage **fields, status *error);

// Moves up to `size` bytes of the data to `target`, and returns how many. `whole_size` is
// that of all the stream's data.
size_t wire_read(wire_message *self, void *target, size_t size, size_t whole_size);

// gRPC frees and allocates its buffers with every message, and malloc gives the top of its heap
// back to the system each time: the page faults cost more than the transfer. A library may not tune
// malloc, but holding on to the highest buffer that it has seen leaves nothing to give back.
void wire_hold_heaps(const wire_message *self);

void wire_clear(wire_message *self);

#endif
