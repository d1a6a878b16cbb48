#include "services/rpc/message.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"

void rpc_free(void *message) {
  if (message) protobuf_c_message_free_unpacked(message, NULL);
}

uint8_t *rpc_pack(const void *message, size_t *size) {
  uint8_t *bytes = memory_new(uint8_t, protobuf_c_message_get_packed_size(message));
  *size = protobuf_c_message_pack(message, bytes);
  return bytes;
}

void *rpc_copy(const void *message) {
  size_t size;
  uint8_t *bytes = rpc_pack(message, &size);
  const ProtobufCMessage *base = message;
  void *copy = protobuf_c_message_unpack(base->descriptor, NULL, size, bytes);
  free(bytes);
  if (!copy) abort();
  return copy;
}

bool rpc_equal(const void *a, const void *b) {
  size_t sizes[2];
  uint8_t *first = rpc_pack(a, &sizes[0]);
  uint8_t *second = rpc_pack(b, &sizes[1]);
  bool equal = sizes[0] == sizes[1] && !memcmp(first, second, sizes[0]);
  free(first);
  free(second);
  return equal;
}

void **rpc_new_list(const ProtobufCMessageDescriptor *type, size_t count) {
  void **list = (void **)memory_zeroed(count, sizeof(void *) + type->sizeof_message);
  for (size_t i = 0; i < count; i++) {
    list[i] = (char *)(list + count) + i * type->sizeof_message;
    protobuf_c_message_init(type, list[i]);
  }
  return list;
}

void **rpc_field(const ProtobufCMessage *message, const char *name) {
  const ProtobufCFieldDescriptor *field =
      protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
  return field ? (void **)((char *)message + field->offset) : NULL;
}
