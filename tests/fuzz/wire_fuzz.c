// A message in slices of the size that its first byte gives, against protobuf-c's reading of it.
#include <assert.h>
#include <grpc/slice_buffer.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/rpc/message.h"
#include "services/rpc/wire.h"
#include "tests/fuzz/input.h"

static grpc_byte_buffer *cut(input bytes, size_t slice_size) {
  grpc_byte_buffer *message = grpc_raw_byte_buffer_create(NULL, 0);
  for (size_t done = 0; done < bytes.size; done += slice_size) {
    grpc_slice slice = grpc_slice_from_copied_buffer((const char *)bytes.data + done,
                                                     MINIMUM(slice_size, bytes.size - done));
    grpc_slice_buffer_add_indexed(&message->data.raw.slice_buffer, slice);
  }
  return message;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  input rest = {data, size};
  size_t slice_size = input_number(&rest, 1) + 1;
  wire_message decoded = {0};
  ProtobufCMessage *fields = NULL;
  bool ok = wire_decode(&decoded, cut(rest, slice_size), &pb_step_request__descriptor, &fields,
                        &(status){0});
  PbStepRequest *expected = ok ? pb_step_request__unpack(NULL, rest.size, rest.data) : NULL;
  if (expected) {
    uint8_t *tensors = memory_new(uint8_t, rest.size);
    size_t count = wire_read(&decoded, tensors, rest.size, rest.size);
    assert(count == expected->data.len);
    assert(!count || !memcmp(tensors, expected->data.data, count));
    expected->data.len = 0;
    assert(rpc_equal(fields, expected));
    free(tensors);
  }
  rpc_free(expected);
  rpc_free(fields);
  wire_clear(&decoded);
  return 0;
}
