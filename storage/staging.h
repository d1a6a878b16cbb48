// A large record's chunks, written as table files that wait to be ingested.
#ifndef STORAGE_STAGING_H
#define STORAGE_STAGING_H

#include "storage/database.h"

// Starts as {0}.
typedef struct staging {
  char **paths;
  size_t count;
} staging;

// Makes `folder` an empty folder, whatever a crash left in it.
bool staging_reset(const char *folder, status *error);

// Refuses at once what would leave the disk with too little room for RocksDB's own files.
bool staging_check_room(const char *folder, uint64_t bytes, status *error);

// Writes and syncs the files. Call staging_clear afterwards, also on failure.
bool staging_write(staging *self, const database *target, const char *folder,
                   const store_record *record, record_id id, status *error);

// Unlinks the files. Those that were ingested live on under RocksDB's names.
void staging_clear(staging *self);

#endif
