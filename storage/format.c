#include "storage/format.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "services/base/memory.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "values hold little-endian words");

// Below this, a record costs less as part of one log write than as a file with syncs of its own.
enum { BULK_BYTES = 1 << 20 };

// Big-endian, so that keys sort as their numbers do.
static stored_key append_number(stored_key key, uint64_t number, int bytes) {
  while (bytes-- > 0) key.bytes[key.size++] = (char)(number >> (8 * bytes));
  return key;
}

stored_key format_head_key(void) { return (stored_key){"h", 1}; }

stored_key format_header_key(record_id id) { return append_number((stored_key){"r", 1}, id, 8); }

stored_key format_chunks_bound(record_id id) { return append_number((stored_key){"c", 1}, id, 8); }

stored_key format_chunk_key(record_id id, size_t part, size_t chunk) {
  return append_number(append_number(format_chunks_bound(id), part, 4), chunk, 4);
}

record_id format_header_id(const stored_key *key) {
  if (key->size != 9 || key->bytes[0] != 'r') return 0;
  record_id id = 0;
  for (size_t i = 1; i < key->size; i++) id = id << 8 | (uint8_t)key->bytes[i];
  return id;
}

static uint64_t checksum(const stored_key *key, const void *payload, size_t size) {
  return XXH3_64bits_withSeed(payload, size, XXH3_64bits(key->bytes, key->size));
}

size_t format_seal(const stored_key *key, store_bytes payload, char *value) {
  memcpy(value, payload.data, payload.size);
  uint64_t sum = checksum(key, value, payload.size);
  memcpy(value + payload.size, &sum, CHECKSUM_BYTES);
  return payload.size + CHECKSUM_BYTES;
}

bool format_unseal(const stored_key *key, store_bytes *value) {
  if (value->size < CHECKSUM_BYTES) return false;
  value->size -= CHECKSUM_BYTES;
  uint64_t sum = checksum(key, value->data, value->size);
  return !memcmp((const char *)value->data + value->size, &sum, CHECKSUM_BYTES);
}

uint64_t format_digest(record_id id) { return XXH3_64bits(&id, sizeof id); }

static store_bytes part_of(const store_record *record, size_t part) {
  return part == 0 ? record->manifest : record->arrays[part - 1];
}

record_header *format_header(const store_record *record) {
  record_header *header = memory_zeroed(1, format_header_size(record->array_count + 1));
  header->part_count = record->array_count + 1;
  for (size_t i = 0; i < header->part_count; i++) {
    store_bytes part = part_of(record, i);
    header->parts[i] = part.size | (part.data ? 0 : PART_ZEROS);
  }
  if (record->temporary) header->flags |= RECORD_TEMPORARY;
  if (format_stored_bytes(header) > BULK_BYTES) header->flags |= RECORD_BULK;
  return header;
}

uint64_t format_stored_bytes(const record_header *header) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < header->part_count; i++) {
    if (!(header->parts[i] & PART_ZEROS)) bytes += header->parts[i];
  }
  return bytes;
}

bool format_chunks(const store_record *record, record_id id, chunk_visitor *visit, void *context,
                   status *error) {
  buffer *value = buffer_create(CHUNK_BYTES + CHECKSUM_BYTES, error);
  bool ok = value != NULL;
  for (size_t i = 0; ok && i <= record->array_count; i++) {
    store_bytes part = part_of(record, i);
    for (size_t start = 0; ok && part.data && start < part.size; start += CHUNK_BYTES) {
      stored_key key = format_chunk_key(id, i, start / CHUNK_BYTES);
      store_bytes chunk = {(const char *)part.data + start,
                           MINIMUM(part.size - start, (size_t)CHUNK_BYTES)};
      ok = feed_fetch(record->feed, chunk.data, chunk.size, error) &&
           visit(context, &key, (store_bytes){value->data, format_seal(&key, chunk, value->data)},
                 error);
    }
  }
  buffer_release(value);
  return ok;
}
