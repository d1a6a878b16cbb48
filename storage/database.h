// One RocksDB with two column families, which can be opened again while other threads use it.
//
// The default family holds what is small, and is an ordinary log-structured tree. The bulk family
// holds only ingested files, each with chunks of one record. It is never compacted: its bytes are
// written once, and dropping a record deletes its files.
#ifndef STORAGE_DATABASE_H
#define STORAGE_DATABASE_H

#include <rocksdb/c.h>

#include "storage/format.h"

typedef struct database database;

typedef enum database_family { FAMILY_SMALL, FAMILY_BULK, FAMILY_COUNT } database_family;
typedef enum database_mode { DATABASE_READ, DATABASE_WRITE, DATABASE_CREATE } database_mode;

// Not yet open.
database *database_create(const char *folder);
void database_destroy(database *self);  // accepts NULL

// Closes it first if it is open, which is the C API's only way to clear a failed write at once.
// If it cannot be opened for writing, it is left open for reading where that is possible.
bool database_open(database *self, database_mode mode, status *error);

// Hands `take` the checked payload, which is valid during the call. STATUS_NOT_FOUND if there is
// none, and STATUS_DAMAGED if it fails its checksum or `take` returns false.
typedef bool database_taker(void *context, store_bytes payload);
bool database_get(database *self, database_family family, stored_key key, database_taker *take,
                  void *context, status *error);

// Moves `key` to the small family's first key that is not below it; its size is 0 at the end.
bool database_seek(database *self, stored_key *key, status *error);

bool database_write(database *self, rocksdb_writebatch_t *batch, bool sync, status *error);

// For files that database_ingest takes.
rocksdb_sstfilewriter_t *database_file_writer(const database *self);

// Links finished files into the bulk family, all or none.
bool database_ingest(database *self, char *const *paths, size_t count, status *error);

// Deletes the bulk files of the records in [first, end).
bool database_drop_files(database *self, record_id first, record_id end, status *error);

// A file that is dropped during another call stays on the disk until the next drop, or this.
void database_purge(database *self);

// Puts the record and the folder before the cause of a failed read, and returns false.
bool database_explain_read(const database *self, record_id id, status *error);

// Turns what a RocksDB call left in its last argument into a status, and frees it.
bool database_check(char *message, status *error);

#endif
