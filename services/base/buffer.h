// Reference-counted memory for tensors. Large buffers lie on huge pages and are reused, because
// the kernel takes longer to hand out a fresh page than a step takes to fill it.
#ifndef SERVICES_BASE_BUFFER_H
#define SERVICES_BASE_BUFFER_H

#include <stddef.h>

#include "services/base/status.h"

typedef struct buffer {
  void *data;  // aligned to 64 bytes
  size_t size;
} buffer;

// One reference to `size` bytes of unspecified content, or NULL when the machine lacks them.
buffer *buffer_create(size_t size, status *error);

// Fails unless the machine has this much left. For buffers that are all made before any is filled.
bool buffer_check_room(size_t size, status *error);

// Takes over a mapping, which the last release unmaps.
buffer *buffer_adopt_mapping(void *data, size_t size);

buffer *buffer_retain(buffer *self);

// Accepts NULL.
void buffer_release(buffer *self);

// Whether the caller's reference is the only one.
bool buffer_is_exclusive(const buffer *self);

// The size of all that buffer_create has made and that is still referred to.
size_t buffer_bytes_in_use(void);

// Returns to the system the released buffers that have waited `idle_seconds` for reuse.
void buffer_trim(double idle_seconds);

// Returns them, oldest first, until they and those in use take no more than this.
void buffer_trim_to(size_t total_bytes);

// Adds one of this size to the released buffers, with all its pages supplied, unless that would
// take them and those in use past `total_bytes`.
void buffer_prepare(size_t size, size_t total_bytes);

// Starts anew the wait of one released buffer of this size, if there is one. If the machine has
// less than that left, they all go back to it instead.
void buffer_keep(size_t size);

#endif
