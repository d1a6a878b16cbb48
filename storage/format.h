// Keys and values, as docs/storage.md describes them.
#ifndef STORAGE_FORMAT_H
#define STORAGE_FORMAT_H

#include "storage/store.h"

// A chunk is copied three times on its way to the kernel, and stays in the L2 cache meanwhile.
enum { CHUNK_BYTES = 128 << 10, CHECKSUM_BYTES = 8 };

typedef struct stored_key {
  char bytes[17];
  size_t size;
} stored_key;

stored_key format_head_key(void);
stored_key format_header_key(record_id id);
stored_key format_chunk_key(record_id id, size_t part, size_t chunk);

// Sorts before the record's chunks and after those of all lower ids.
stored_key format_chunks_bound(record_id id);

// 0 if it is not a header's key.
record_id format_header_id(const stored_key *key);

// Copies `payload` to `value` and appends the checksum. Returns the value's size.
size_t format_seal(const stored_key *key, store_bytes payload, char *value);

// Checks a value and drops the checksum from its size.
bool format_unseal(const stored_key *key, store_bytes *value);

// Rewritten by every write, so that a lost write or record shows.
typedef struct store_head {
  uint64_t writes;
  record_id last_id;
  uint64_t digest;  // the sum of format_digest() over the records
} store_head;

uint64_t format_digest(record_id id);

// A record's parts are its manifest and then its arrays.
enum { RECORD_TEMPORARY = 1, RECORD_BULK = 2 };
#define PART_ZEROS ((uint64_t)1 << 63)

typedef struct record_header {
  uint64_t flags;
  uint64_t part_count;
  uint64_t parts[];  // sizes in bytes; PART_ZEROS marks one that has no chunks
} record_header;

static inline size_t format_header_size(size_t part_count) {
  return sizeof(record_header) + part_count * sizeof(uint64_t);
}

static inline size_t format_chunk_count(uint64_t part) {
  return part & PART_ZEROS ? 0 : (part + CHUNK_BYTES - 1) / CHUNK_BYTES;
}

// The caller frees it.
record_header *format_header(const store_record *record);

// The bytes in all of a record's chunks.
uint64_t format_stored_bytes(const record_header *header);

// Calls `visit` for each of a record's chunks in the order of their keys, until it returns false.
typedef bool chunk_visitor(void *context, const stored_key *key, store_bytes sealed, status *error);
bool format_chunks(const store_record *record, record_id id, chunk_visitor *visit, void *context,
                   status *error);

#endif
