#include "services/parameter/transfer.h"

#include <inttypes.h>

#include "services/rpc/copy.h"

bool transfer_open(transfer *self, region_registry *regions, const PbSharedBytes *shared,
                   status *error) {
  if (!shared) return true;
  self->region = region_registry_find(regions, shared->region);
  if (!self->region) {
    return status_fail(error, STATUS_INVALID, "no region %" PRIu64 " is shared", shared->region);
  }
  size_t size = self->region->size;
  if (shared->offset > size || shared->size > size - shared->offset ||
      shared->offset % sizeof(float)) {
    return status_fail(error, STATUS_INVALID,
                       "shared bytes must lie within their region, at a multiple of 4");
  }
  self->shared = (struct iovec){(char *)self->region->data + shared->offset, shared->size};
  return true;
}

void transfer_close(transfer *self) {
  buffer_release(self->region);
  self->region = NULL;
}

bool transfer_check_size(const transfer *self, size_t size, status *error) {
  return !self->region || self->shared.iov_len == size ||
         status_fail(error, STATUS_INVALID, "%zu bytes are shared, where the tensors hold %zu",
                     self->shared.iov_len, size);
}

bool transfer_receive(const transfer *self, rpc_data pieces, status *error) {
  if (!transfer_check_size(self, rpc_data_size(pieces), error)) return false;
  if (self->region) rpc_scatter(self->threads, pieces, self->shared.iov_base);
  return (self->region || rpc_receive_data(self->call, pieces, error)) &&
         rpc_receive_end(self->call, error);
}

buffer *transfer_receive_whole(const transfer *self, size_t size, const void **data,
                               status *error) {
  if (!transfer_check_size(self, size, error)) return NULL;
  buffer *memory = self->region ? buffer_retain(self->region) : buffer_create(size, error);
  if (!memory) return NULL;
  struct iovec place = self->region ? self->shared : (struct iovec){memory->data, size};
  *data = place.iov_base;
  if (transfer_receive(self, (rpc_data){&place, 1}, error)) return memory;
  buffer_release(memory);
  return NULL;
}

bool transfer_reply(const transfer *self, const void *message, rpc_data pieces, status *error) {
  if (!transfer_check_size(self, rpc_data_size(pieces), error)) return false;
  if (self->region) rpc_gather(self->threads, self->shared.iov_base, pieces);
  return rpc_send(self->call, message, self->region ? (rpc_data){0} : pieces, true, error);
}
