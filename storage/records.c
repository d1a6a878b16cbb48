#include "storage/records.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"

// `context` is the buffer that the payload must fill.
static bool take_exactly(void *context, store_bytes payload) {
  const buffer *target = context;
  if (payload.size != target->size) return false;
  memcpy(target->data, payload.data, payload.size);
  return true;
}

bool records_read_head(database *source, store_head *head, status *error) {
  *head = (store_head){0};
  buffer target = {head, sizeof *head};
  status cause;
  if (database_get(source, FAMILY_SMALL, format_head_key(), take_exactly, &target, &cause)) {
    return true;
  }
  return cause.code == STATUS_NOT_FOUND || status_fail(error, cause.code, "%s", cause.message);
}

static bool take_header(void *context, store_bytes payload) {
  record_header fixed;
  if (payload.size < format_header_size(1)) return false;
  memcpy(&fixed, payload.data, sizeof fixed);
  if (fixed.part_count != (payload.size - sizeof fixed) / sizeof(uint64_t)) return false;
  *(record_header **)context = memory_copy(payload.data, payload.size);
  return true;
}

record_header *records_read_header(database *source, record_id id, status *error) {
  record_header *header = NULL;
  bool ok = database_get(source, FAMILY_SMALL, format_header_key(id), take_header, (void *)&header,
                         error);
  if (!ok && error->code == STATUS_NOT_FOUND) status_set(error, error->code, "no such record");
  return header;
}

// A chunk can only go after its header has.
static void explain_missing_chunk(database *source, record_id id, status *error) {
  record_header *header = records_read_header(source, id, error);
  if (header) status_set(error, STATUS_DAMAGED, "a chunk is missing");
  free(header);
}

bool records_fill(database *source, record_id id, const record_header *header, record_place from,
                  buffer target, status *error) {
  uint64_t zeros = header->parts[from.part] & PART_ZEROS;
  if (zeros) memset(target.data, 0, target.size);
  database_family family = header->flags & RECORD_BULK ? FAMILY_BULK : FAMILY_SMALL;
  for (size_t i = 0; i < format_chunk_count(zeros | target.size); i++) {
    size_t start = i * CHUNK_BYTES;
    buffer chunk = {(char *)target.data + start, MINIMUM(target.size - start, (size_t)CHUNK_BYTES)};
    stored_key key = format_chunk_key(id, from.part, from.offset / CHUNK_BYTES + i);
    if (database_get(source, family, key, take_exactly, &chunk, error)) continue;
    if (error->code == STATUS_NOT_FOUND) explain_missing_chunk(source, id, error);
    return false;
  }
  return true;
}

buffer *records_read_part(database *source, record_id id, const record_header *header, size_t part,
                          status *error) {
  buffer *content = buffer_create(header->parts[part] & ~PART_ZEROS, error);
  if (!content || records_fill(source, id, header, (record_place){part}, *content, error))
    return content;
  buffer_release(content);
  return NULL;
}

bool records_visit(database *source, record_visitor *visit, void *context, status *error) {
  for (record_id id = 0;;) {
    stored_key key = format_header_key(id + 1);
    if (!database_seek(source, &key, error)) return false;
    if (key.size == 0) return true;
    if (format_header_id(&key) <= id) return status_fail(error, STATUS_DAMAGED, "a key is unknown");
    id = format_header_id(&key);
    record_header *header = records_read_header(source, id, error);
    bool ok = header ? visit(context, id, header, error) : error->code == STATUS_NOT_FOUND;
    free(header);
    if (!ok) return false;
  }
}

static void put_value(rocksdb_writebatch_t *batch, stored_key key, store_bytes payload) {
  char *value = memory_new(char, payload.size + CHECKSUM_BYTES);
  rocksdb_writebatch_put(batch, key.bytes, key.size, value, format_seal(&key, payload, value));
  free(value);
}

static bool put_chunk(void *batch, const stored_key *key, store_bytes sealed, status *error) {
  (void)error;
  rocksdb_writebatch_put(batch, key->bytes, key->size, sealed.data, sealed.size);
  return true;
}

void records_put_head(rocksdb_writebatch_t *batch, const store_head *head) {
  put_value(batch, format_head_key(), (store_bytes){head, sizeof *head});
}

bool records_put(rocksdb_writebatch_t *batch, record_id id, const record_header *header,
                 const store_record *record, status *error) {
  put_value(batch, format_header_key(id),
            (store_bytes){header, format_header_size(header->part_count)});
  return (header->flags & RECORD_BULK) || format_chunks(record, id, put_chunk, batch, error);
}

// Each of these keys is put once, so its deletion can vanish together with it in a flush.
static void delete_value(rocksdb_writebatch_t *batch, stored_key key) {
  rocksdb_writebatch_singledelete(batch, key.bytes, key.size);
}

void records_delete(rocksdb_writebatch_t *batch, record_id id, const record_header *header) {
  delete_value(batch, format_header_key(id));
  if (header->flags & RECORD_BULK) return;
  for (size_t part = 0; part < header->part_count; part++) {
    for (size_t i = 0; i < format_chunk_count(header->parts[part]); i++) {
      delete_value(batch, format_chunk_key(id, part, i));
    }
  }
}
