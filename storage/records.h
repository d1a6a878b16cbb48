// Records as keys and values: reading them, and the edits that add and remove them.
#ifndef STORAGE_RECORDS_H
#define STORAGE_RECORDS_H

#include "storage/database.h"

// All zeros in a new store.
bool records_read_head(database *source, store_head *head, status *error);

// NULL, with STATUS_NOT_FOUND if there is no such record. The caller frees it.
record_header *records_read_header(database *source, record_id id, status *error);

// STATUS_NOT_FOUND if the record is removed meanwhile.
buffer *records_read_part(database *source, record_id id, const record_header *header, size_t part,
                          status *error);

// Where a chunk begins, in bytes.
typedef struct record_place {
  size_t part, offset;
} record_place;

// Fills `target` with whole chunks from there on.
bool records_fill(database *source, record_id id, const record_header *header, record_place from,
                  buffer target, status *error);

// Calls `visit` for each record in order of id, with no lock held, until it returns false.
typedef bool record_visitor(void *context, record_id id, const record_header *header,
                            status *error);
bool records_visit(database *source, record_visitor *visit, void *context, status *error);

// These add to a batch. A bulk record's chunks are not in it.
void records_put_head(rocksdb_writebatch_t *batch, const store_head *head);
bool records_put(rocksdb_writebatch_t *batch, record_id id, const record_header *header,
                 const store_record *record, status *error);
void records_delete(rocksdb_writebatch_t *batch, record_id id, const record_header *header);

#endif
