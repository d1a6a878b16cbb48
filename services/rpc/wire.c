#include "services/rpc/wire.h"

#include <grpc/slice.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/rpc/copy.h"

enum { VARINT = 0, FIXED64 = 1, LENGTH_DELIMITED = 2, FIXED32 = 5 };
enum { DATA_TAG = 15 << 3 | LENGTH_DELIMITED, MAX_VARINT_BYTES = 10 };
enum { MAX_UNPACKED_BYTES = 256 << 20, MALLOC_OVERHEAD_BYTES = 16 };

// The next run of contiguous bytes, at most `limit` long. It is empty at the end.
static struct iovec advance(wire_cursor *cursor, size_t limit) {
  for (; cursor->piece < cursor->data.count; cursor->piece++, cursor->offset = 0) {
    const struct iovec *piece = &cursor->data.pieces[cursor->piece];
    if (cursor->offset == piece->iov_len) continue;
    struct iovec run = {(char *)piece->iov_base + cursor->offset,
                        MINIMUM(limit, piece->iov_len - cursor->offset)};
    cursor->offset += run.iov_len;
    return run;
  }
  return (struct iovec){0};
}

// Copies `size` bytes, or skips them if `target` is NULL. False if there are fewer.
static bool take(wire_cursor *cursor, uint8_t *target, size_t size) {
  for (size_t done = 0; done < size;) {
    struct iovec run = advance(cursor, size - done);
    if (run.iov_len == 0) return false;
    if (target) memcpy(target + done, run.iov_base, run.iov_len);
    done += run.iov_len;
  }
  return true;
}

grpc_byte_buffer *wire_encode(const ProtobufCMessage *fields, wire_cursor *cursor, size_t size) {
  size_t length = fields ? protobuf_c_message_get_packed_size(fields) : 0;
  grpc_slice head = grpc_slice_malloc(length + 1 + MAX_VARINT_BYTES);
  uint8_t *bytes = GRPC_SLICE_START_PTR(head);
  if (fields) protobuf_c_message_pack(fields, bytes);
  if (size) bytes[length++] = DATA_TAG;
  for (size_t rest = size; rest; rest >>= 7) {
    bytes[length++] = (uint8_t)((rest & 0x7f) | (rest > 0x7f ? 0x80 : 0));
  }
  GRPC_SLICE_SET_LENGTH(head, length);

  grpc_byte_buffer *message = grpc_raw_byte_buffer_create(NULL, 0);
  grpc_slice_buffer *slices = &message->data.raw.slice_buffer;
  grpc_slice_buffer_add(slices, head);
  while (size) {
    struct iovec run = advance(cursor, size);
    grpc_slice_buffer_add(slices, grpc_slice_from_static_buffer(run.iov_base, run.iov_len));
    size -= run.iov_len;
  }
  return message;
}

// Adds the number of bytes that it read to *consumed.
static bool take_varint(wire_cursor *cursor, uint64_t *value, size_t *consumed) {
  *value = 0;
  for (int i = 0; i < MAX_VARINT_BYTES; i++) {
    uint8_t byte = 0;
    if (!take(cursor, &byte, 1)) return false;
    ++*consumed;
    *value |= (uint64_t)(byte & 0x7f) << (7 * i);
    if (byte < 0x80) return true;
  }
  return false;
}

typedef struct field {
  uint64_t tag;
  size_t head_size, body_size;  // the body is what follows the tag and any varint
} field;

static bool take_field_head(wire_cursor *cursor, field *result) {
  *result = (field){0};
  if (!take_varint(cursor, &result->tag, &result->head_size)) return false;
  uint64_t number;
  switch (result->tag & 7) {
    case VARINT:
      return take_varint(cursor, &number, &result->head_size);
    case LENGTH_DELIMITED:
      return take_varint(cursor, &result->body_size, &result->head_size);
    case FIXED64:
      result->body_size = 8;
      return true;
    case FIXED32:
      result->body_size = 4;
      return true;
    default:
      return false;
  }
}

// Finds the data among `size` bytes, and gathers the other fields into `others` unless it is NULL.
// Returns their size, or -1 for bytes that are no message.
static ptrdiff_t split_fields(wire_message *self, wire_cursor cursor, size_t size,
                              uint8_t *others) {
  size_t gathered = 0;
  while (size) {
    wire_cursor start = cursor;
    field next;
    if (!take_field_head(&cursor, &next)) return -1;
    wire_cursor body = cursor;
    if (!take(&cursor, NULL, next.body_size)) return -1;
    size_t field_size = next.head_size + next.body_size;
    size -= field_size;
    if (next.tag == DATA_TAG) {
      self->cursor = body;
      self->data_left = next.body_size;
    } else {
      if (others) take(&start, others + gathered, field_size);
      gathered += field_size;
    }
  }
  return (ptrdiff_t)gathered;
}

// Two bytes on the wire can stand for a hundred in memory, so unpacking has a budget.
static void *allocate_within(void *spent, size_t size) {
  *(size_t *)spent += size + MALLOC_OVERHEAD_BYTES;
  return *(size_t *)spent <= MAX_UNPACKED_BYTES ? malloc(size) : NULL;
}

static void release(void *spent, void *memory) {
  (void)spent;
  free(memory);
}

bool wire_decode(wire_message *self, grpc_byte_buffer *bytes,
                 const ProtobufCMessageDescriptor *type, ProtobufCMessage **fields, status *error) {
  wire_clear(self);
  grpc_slice_buffer *slices = &bytes->data.raw.slice_buffer;
  self->bytes = bytes;
  // gRPC's minimal stack lets a larger one through.
  if (slices->length > WIRE_MAX_MESSAGE_BYTES) {
    return status_fail(error, STATUS_EXHAUSTED, "a message has %zu bytes, where the limit is %d",
                       slices->length, WIRE_MAX_MESSAGE_BYTES);
  }
  self->slices = memory_new(struct iovec, slices->count);
  for (size_t i = 0; i < slices->count; i++) {
    self->slices[i] = (struct iovec){GRPC_SLICE_START_PTR(slices->slices[i]),
                                     GRPC_SLICE_LENGTH(slices->slices[i])};
  }
  wire_cursor start = {.data = {self->slices, slices->count}};
  ptrdiff_t size = split_fields(self, start, slices->length, NULL);
  if (size < 0) return status_fail(error, STATUS_INVALID, "a message is not valid protobuf");
  if (!type) return true;

  uint8_t *others = memory_new(uint8_t, (size_t)size);
  split_fields(self, start, slices->length, others);
  size_t spent = 0;
  ProtobufCAllocator budget = {allocate_within, release, &spent};
  *fields = protobuf_c_message_unpack(type, &budget, (size_t)size, others);
  free(others);
  if (!*fields && spent > MAX_UNPACKED_BYTES) {
    return status_fail(error, STATUS_EXHAUSTED, "a message unpacks to more than %d MiB",
                       MAX_UNPACKED_BYTES >> 20);
  }
  return *fields || status_fail(error, STATUS_INVALID, "a message is not a valid %s", type->name);
}

size_t wire_read(wire_message *self, void *target, size_t size, size_t whole_size) {
  size = MINIMUM(size, self->data_left);
  for (size_t done = 0; done < size;) {
    struct iovec run = advance(&self->cursor, size - done);
    rpc_copy_part((char *)target + done, run.iov_base, run.iov_len, whole_size);
    done += run.iov_len;
  }
  self->data_left -= size;
  return size;
}

// glibc's heaps but the first are aligned to this size, so each one gets an anchor of its own.
static uintptr_t heap_of(const grpc_slice *slice) { return (uintptr_t)slice->refcount >> 26; }

void wire_hold_heaps(const wire_message *self) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static grpc_slice anchors[31];
  const grpc_slice_buffer *slices = &self->bytes->data.raw.slice_buffer;
  pthread_mutex_lock(&lock);
  for (const grpc_slice *each = slices->slices; each < slices->slices + slices->count; each++) {
    grpc_slice *anchor = &anchors[heap_of(each) % ARRAY_LENGTH(anchors)];
    bool is_higher = (uintptr_t)each->refcount > (uintptr_t)anchor->refcount;
    if (!each->refcount || (heap_of(each) == heap_of(anchor) && !is_higher)) continue;
    grpc_slice_unref(*anchor);
    *anchor = grpc_slice_ref(*each);
  }
  pthread_mutex_unlock(&lock);
}

void wire_clear(wire_message *self) {
  if (self->bytes) grpc_byte_buffer_destroy(self->bytes);
  free(self->slices);
  *self = (wire_message){0};
}
