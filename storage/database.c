#include "storage/database.h"

#include <assert.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/fault.h"
#include "services/base/memory.h"

// Tables have XXH3 checksums, as CRC32C is slow in builds of RocksDB without SSE 4.2. Nothing is
// read twice, so there is no block cache.
#define COMMON_OPTIONS                                                                   \
  "create_missing_column_families=true; allow_fallocate=false; max_open_files=128;"      \
  "table_cache_numshardbits=2; max_file_opening_threads=1; advise_random_on_open=false;" \
  "max_manifest_file_size=1M; max_bgerror_resume_count=0; stats_dump_period_sec=0;"      \
  "stats_persist_period_sec=0; info_log_level=WARN_LEVEL; max_log_file_size=256K;"       \
  "keep_log_file_num=2; wal_recovery_mode=kPointInTimeRecovery;"                         \
  "compression=kNoCompression; ttl=0; periodic_compaction_seconds=0;"                    \
  "block_based_table_factory={checksum=kXXH3; no_block_cache=true};"

static const char *const family_names[FAMILY_COUNT] = {"default", "bulk"};
static const char *const family_options[FAMILY_COUNT] = {
    COMMON_OPTIONS "write_buffer_size=4M; target_file_size_base=8M; max_bytes_for_level_base=16M",
    COMMON_OPTIONS "write_buffer_size=64K; disable_auto_compactions=true",
};

struct database {
  char *folder;
  rocksdb_options_t *options[FAMILY_COUNT];
  rocksdb_readoptions_t *read_options;
  atomic_bool has_dropped;
  pthread_rwlock_t lock;  // exclusive while the two below change
  rocksdb_t *handle;
  rocksdb_column_family_handle_t *families[FAMILY_COUNT];
};

// The C API gives only the status's text.
static status_code code_of_message(const char *message) {
  static const char *const shortages[] = {"No space left", "quota exceeded", "File too large",
                                          "Too many open files"};
  for (size_t i = 0; i < ARRAY_LENGTH(shortages); i++) {
    if (strstr(message, shortages[i])) return STATUS_EXHAUSTED;
  }
  bool from_system = strstr(message, "IO error") && !strstr(message, "No such file");
  return from_system ? STATUS_INTERNAL : STATUS_DAMAGED;
}

bool database_check(char *message, status *error) {
  if (!message) return true;
  status_set(error, code_of_message(message), "%s", message);
  rocksdb_free(message);
  return false;
}

bool database_explain_read(const database *self, record_id id, status *error) {
  return status_wrap(error, "record %" PRIu64 " of the store in '%s' %s", id, self->folder,
                     error->code == STATUS_DAMAGED ? "is damaged" : "cannot be read");
}

database *database_create(const char *folder) {
  database *self = memory_new(database, 1);
  self->folder = memory_string(folder);
  rocksdb_options_t *defaults = rocksdb_options_create();
  for (int i = 0; i < FAMILY_COUNT; i++) {
    char *message = NULL;
    self->options[i] = rocksdb_options_create();
    rocksdb_get_options_from_string(defaults, family_options[i], self->options[i], &message);
    assert(!message);
  }
  rocksdb_options_destroy(defaults);
  self->read_options = rocksdb_readoptions_create();
  // `no_block_cache` in a string of options leaves the default cache in use.
  rocksdb_readoptions_set_fill_cache(self->read_options, false);
  self->lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  return self;
}

static void close_handle(database *self) {
  if (!self->handle) return;
  for (int i = 0; i < FAMILY_COUNT; i++) rocksdb_column_family_handle_destroy(self->families[i]);
  rocksdb_close(self->handle);
  self->handle = NULL;
}

void database_destroy(database *self) {
  if (!self) return;
  close_handle(self);
  for (int i = 0; i < FAMILY_COUNT; i++) rocksdb_options_destroy(self->options[i]);
  rocksdb_readoptions_destroy(self->read_options);
  free(self->folder);
  free(self);
}

static bool open_handle(database *self, database_mode mode, status *error) {
  char *message = NULL;
  const rocksdb_options_t *const options[] = {self->options[0], self->options[1]};
  rocksdb_options_set_create_if_missing(self->options[0], mode == DATABASE_CREATE);
  if (mode == DATABASE_READ) {
    self->handle = rocksdb_open_for_read_only_column_families(
        options[0], self->folder, FAMILY_COUNT, family_names, options, self->families, 0, &message);
  } else {
    self->handle = rocksdb_open_column_families(options[0], self->folder, FAMILY_COUNT,
                                                family_names, options, self->families, &message);
  }
  return database_check(message, error);
}

bool database_open(database *self, database_mode mode, status *error) {
  pthread_rwlock_wrlock(&self->lock);
  close_handle(self);
  bool ok = open_handle(self, mode, error);
  if (!ok && mode == DATABASE_WRITE) open_handle(self, DATABASE_READ, &(status){0});
  pthread_rwlock_unlock(&self->lock);
  return ok;
}

// Calls on the handle go between enter() and leave().
static bool enter(database *self, status *error) {
  pthread_rwlock_rdlock(&self->lock);
  if (self->handle) return true;
  pthread_rwlock_unlock(&self->lock);
  return status_fail(error, STATUS_UNAVAILABLE, "it could not be opened again after a failure");
}

static bool leave(database *self, char *message, status *error) {
  pthread_rwlock_unlock(&self->lock);
  return database_check(message, error);
}

bool database_get(database *self, database_family family, stored_key key, database_taker *take,
                  void *context, status *error) {
  if (!enter(self, error)) return false;
  char *message = NULL;
  rocksdb_pinnableslice_t *slice = rocksdb_get_pinned_cf(
      self->handle, self->read_options, self->families[family], key.bytes, key.size, &message);
  bool found = slice != NULL;
  bool sound = false;
  if (found) {
    store_bytes value;
    value.data = rocksdb_pinnableslice_value(slice, &value.size);
    sound = format_unseal(&key, &value) && take(context, value);
    rocksdb_pinnableslice_destroy(slice);
  }
  if (!leave(self, message, error)) return false;
  if (!found) return status_fail(error, STATUS_NOT_FOUND, "a value is missing");
  return sound || status_fail(error, STATUS_DAMAGED, "a value fails its checksum");
}

bool database_seek(database *self, stored_key *key, status *error) {
  if (!enter(self, error)) return false;
  rocksdb_iterator_t *iterator = rocksdb_create_iterator(self->handle, self->read_options);
  rocksdb_iter_seek(iterator, key->bytes, key->size);
  key->size = 0;
  if (rocksdb_iter_valid(iterator)) {
    const char *bytes = rocksdb_iter_key(iterator, &key->size);
    key->size = MINIMUM(key->size, sizeof key->bytes);
    memcpy(key->bytes, bytes, key->size);
  }
  char *message = NULL;
  rocksdb_iter_get_error(iterator, &message);
  rocksdb_iter_destroy(iterator);
  return leave(self, message, error);
}

bool database_write(database *self, rocksdb_writebatch_t *batch, bool sync, status *error) {
  if (!enter(self, error)) return false;
  char *message = NULL;
  rocksdb_writeoptions_t *options = rocksdb_writeoptions_create();
  rocksdb_writeoptions_set_sync(options, sync);
  rocksdb_write(self->handle, options, batch, &message);
  rocksdb_writeoptions_destroy(options);
  return leave(self, message, error);
}

rocksdb_sstfilewriter_t *database_file_writer(const database *self) {
  rocksdb_envoptions_t *options = rocksdb_envoptions_create();
  rocksdb_sstfilewriter_t *writer =
      rocksdb_sstfilewriter_create(options, self->options[FAMILY_BULK]);
  rocksdb_envoptions_destroy(options);
  return writer;
}

bool database_ingest(database *self, char *const *paths, size_t count, status *error) {
  if (!enter(self, error)) return false;
  char *message = NULL;
  rocksdb_ingestexternalfileoptions_t *options = rocksdb_ingestexternalfileoptions_create();
  rocksdb_ingestexternalfileoptions_set_link_files(options, true);
  rocksdb_ingestexternalfileoptions_set_snapshot_consistency(options, false);
  rocksdb_ingest_external_file_cf(self->handle, self->families[FAMILY_BULK],
                                  (const char *const *)paths, count, options, &message);
  fault_point("store.ingested");
  rocksdb_ingestexternalfileoptions_destroy(options);
  return leave(self, message, error);
}

bool database_drop_files(database *self, record_id first, record_id end, status *error) {
  if (!enter(self, error)) return false;
  char *message = NULL;
  stored_key low = format_chunks_bound(first);
  stored_key high = format_chunks_bound(end);
  rocksdb_delete_file_in_range_cf(self->handle, self->families[FAMILY_BULK], low.bytes, low.size,
                                  high.bytes, high.size, &message);
  self->has_dropped = true;
  return leave(self, message, error);
}

void database_purge(database *self) {
  if (!self->has_dropped || pthread_rwlock_trywrlock(&self->lock)) return;
  self->has_dropped = false;  // no call is under way, so none holds a dropped file
  pthread_rwlock_unlock(&self->lock);
  status ignored;
  if (!enter(self, &ignored)) return;
  // The C API has no other way to make RocksDB look for obsolete files.
  char *message = NULL;
  rocksdb_disable_file_deletions(self->handle, &message);
  if (!message) rocksdb_enable_file_deletions(self->handle, &message);
  leave(self, message, &ignored);
}
