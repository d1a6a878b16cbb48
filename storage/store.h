// Records in RocksDB. A record is a small manifest, which the caller defines, and any number of
// large arrays. It appears and disappears whole, and every value has a checksum.
// All functions may be called from several threads at once.
#ifndef STORAGE_STORE_H
#define STORAGE_STORE_H

#include <stddef.h>
#include <stdint.h>

#include "services/base/buffer.h"
#include "services/base/feed.h"
#include "services/base/status.h"

typedef struct store store;

// Chosen by the store: never 0, and higher for each record than for all that exist.
typedef uint64_t record_id;

// Creates the folder if need be. Refuses, untouched, one that another process holds, one with
// other files in it, and a store of a newer format. Drops what a crash left half written.
store *store_open(const char *folder, status *error);
void store_close(store *self);  // accepts NULL

// Whether the folder is marked as a store.
bool store_exists(const char *folder);

typedef struct store_bytes {
  const void *data;  // for an array, NULL stands for `size` zeros, which take no room
  size_t size;
} store_bytes;

typedef struct store_record {
  store_bytes manifest;
  const store_bytes *arrays;
  size_t array_count;
  bool temporary;  // not synced, not listed, and gone when the store is next opened
  feed *feed;      // for the arrays; or NULL
} store_record;

// Adds `record` (which may be NULL) and removes others in one atomic write, synced when it returns.
// On failure nothing has changed, and a later write works once the cause, say a full disk, is gone.
// Removing a record that does not exist is no error. `id` may be NULL.
bool store_write(store *self, const store_record *record, const record_id *remove,
                 size_t remove_count, record_id *id, status *error);

// Frees the room of records that were removed while others were read or written. Call it now and
// then; it does nothing while the store is busy.
void store_tidy(store *self);

// Fails if the disk lacks room for this much more.
bool store_check_room(const store *self, uint64_t bytes, status *error);

// Calls `visit` for each record in order of id, until it returns false. The manifest is valid
// during the call, which may use the store.
typedef bool store_visitor(void *context, record_id id, store_bytes manifest, status *error);
bool store_list(store *self, store_visitor *visit, void *context, status *error);

// One of a record's arrays, in a new buffer. STATUS_NOT_FOUND if the record is gone, and
// STATUS_DAMAGED if any of it is missing or fails its checksum.
buffer *store_read(store *self, record_id id, size_t array, status *error);

// Keeps a record readable, block by block, even if it is removed, unless it is temporary. It ends
// before the store closes.
typedef struct store_hold store_hold;
store_hold *store_hold_take(store *self, record_id id, status *error);
void store_hold_release(store_hold *self);  // accepts NULL

// The manifest is valid while the hold lasts.
store_bytes store_hold_manifest(const store_hold *self);
size_t store_hold_array_count(const store_hold *self);
size_t store_hold_array_size(const store_hold *self, size_t array);  // 0 if there is none
bool store_hold_is_zeros(const store_hold *self, size_t array);      // and so takes no room

enum { STORE_BLOCK_BYTES = 4 << 20 };

static inline size_t store_block_count(size_t array_size) {
  return (array_size + STORE_BLOCK_BYTES - 1) / STORE_BLOCK_BYTES;
}

static inline size_t store_block_size(size_t array_size, size_t block) {
  size_t rest = array_size - block * STORE_BLOCK_BYTES;
  return rest < STORE_BLOCK_BYTES ? rest : STORE_BLOCK_BYTES;
}

// A reference to one block of an array.
buffer *store_hold_read(const store_hold *self, size_t array, size_t block, status *error);

// Fills `target` from an array. The bytes lie within one block, begin at a multiple of 1 MiB, and
// end at one or at the array's end.
bool store_hold_fill(const store_hold *self, size_t array, size_t offset, buffer target,
                     status *error);

#endif
