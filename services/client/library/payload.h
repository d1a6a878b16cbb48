// A caller's tensors, checked, in the order and the type in which they travel.
#ifndef SERVICES_CLIENT_LIBRARY_PAYLOAD_H
#define SERVICES_CLIENT_LIBRARY_PAYLOAD_H

#include "services/base/dtype.h"
#include "services/base/layout.h"
#include "services/client/library/visit.h"

// Starts as {0}, and is cleared also after a failure.
typedef struct payload {
  struct iovec *parts;  // the caller's memory; tensors that lie end to end make one
  uint8_t *part_types;  // each a dtype
  size_t part_count, part_room;
  char **names;  // none stands for all
  size_t name_count;
  dtype type;
  struct iovec staging;  // where parts of another type are cast to or from; or empty
} payload;

// Adds a tensor, and gives its shape.
bool payload_add(payload *self, const wp_tensor *tensor, tensor_shape *shape, status *error);

// Adds tensors that define a layout. The caller clears that.
bool payload_define(payload *self, const wp_tensor *tensors, size_t count, layout *result,
                    status *error);

// Ends the adding.
bool payload_seal(payload *self, wp_wire wire, visit *now);

// Adds data that must fit a component's tensors, and seals.
bool payload_match(payload *self, const wp_data *data, const layout *tensors, visit *now);

// The bytes to send, or the room for those to receive, after which payload_deliver is due.
rpc_data payload_pack(const payload *self, pool *threads);
rpc_data payload_room(const payload *self);
void payload_deliver(const payload *self, pool *threads);

// A hash of the names and the packed bytes.
uint64_t payload_fingerprint(const payload *self);

void payload_clear(payload *self);

#endif
