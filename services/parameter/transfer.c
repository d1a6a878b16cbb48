#include "services/parameter/transfer.h"

#include <inttypes.h>

#include "services/rpc/copy.h"

enum { SLICE_BYTES = 8 << 20 };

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

// Cuts data into what a feed brings at once. With no feed, one slice is all of it.
typedef struct slicer {
  rpc_data all;
  feed *parts;
  size_t done, left;  // of all, in bytes
  size_t piece, offset;
  struct iovec bytes;
  rpc_data slice;
} slicer;

static slicer slicer_start(rpc_data all, feed *parts) {
  return (slicer){all, parts, .left = rpc_data_size(all)};
}

static bool slicer_next(slicer *self, status *error) {
  self->slice = self->all;
  if (!self->parts || !self->left) {
    self->left = 0;
    return true;
  }
  const struct iovec *pieces = self->all.pieces;
  for (; self->offset == pieces[self->piece].iov_len; self->piece++) self->offset = 0;
  size_t size = MINIMUM(pieces[self->piece].iov_len - self->offset, (size_t)SLICE_BYTES);
  self->bytes = (struct iovec){(char *)pieces[self->piece].iov_base + self->offset, size};
  self->left -= size;
  self->slice =
      (rpc_data){&self->bytes, 1, self->all.before + self->done, self->left + self->all.after};
  self->offset += size;
  self->done += size;
  return feed_fetch(self->parts, self->bytes.iov_base, size, error);
}

static char *shared_place(const transfer *self, rpc_data slice) {
  return (char *)self->shared.iov_base + slice.before;
}

bool transfer_receive(const transfer *self, rpc_data pieces, feed *parts, status *error) {
  slicer cut = slicer_start(pieces, parts);
  if (!transfer_check_size(self, pieces.before + cut.left + pieces.after, error)) return false;
  do {
    if (!slicer_next(&cut, error)) return false;
    if (self->region) {
      rpc_scatter(self->means->threads, cut.slice, shared_place(self, cut.slice));
    } else if (!rpc_receive_data(self->call, cut.slice, error)) {
      return false;
    }
  } while (cut.left);
  return pieces.after || rpc_receive_end(self->call, error);
}

paged *transfer_receive_whole(const transfer *self, size_t size, status *error) {
  if (!transfer_check_size(self, size, error)) return NULL;
  paged *array = self->region ? paged_wrap(buffer_retain(self->region), self->shared.iov_base, size)
                              : paged_create(&self->means->room, size, error);
  if (!array || transfer_receive_array(self, array, error)) return array;
  paged_release(array);
  return NULL;
}

bool transfer_receive_array(const transfer *self, paged *array, status *error) {
  paging pass = {0};
  struct iovec place = {paging_write(&pass, array), array->size};
  return paging_end(&pass, transfer_receive(self, (rpc_data){&place, 1}, paging_feed(&pass), error),
                    error);
}

bool transfer_reply(const transfer *self, const void *message, rpc_data pieces, feed *parts,
                    status *error) {
  slicer cut = slicer_start(pieces, parts);
  if (!transfer_check_size(self, cut.left, error)) return false;
  do {
    if (!slicer_next(&cut, error)) return false;
    if (self->region) {
      rpc_gather(self->means->threads, shared_place(self, cut.slice), cut.slice);
    } else {
      if (!rpc_send(self->call, message, cut.slice, !cut.left, error)) return false;
      message = NULL;
    }
  } while (cut.left);
  return !self->region || rpc_send(self->call, message, (rpc_data){0}, true, error);
}
