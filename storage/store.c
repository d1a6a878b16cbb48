#include "storage/store.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "services/base/fault.h"
#include "services/base/memory.h"
#include "storage/claim.h"
#include "storage/hold.h"
#include "storage/records.h"
#include "storage/staging.h"

struct store {
  char *folder, *staging_folder;
  database *database;
  hold_list holds;
  _Atomic record_id last_id;
  // Held from a record's ingestion until its header is written, so that whoever holds it knows a
  // bulk file without a header for an orphan. It guards the fields below.
  pthread_mutex_t commit_lock;
  claim claim;
  store_head head;
  bool writable;
};

// One call of store_write.
typedef struct change {
  const store_record *record;  // may be NULL
  record_id id;
  record_header *header;
  staging files;
  const record_id *remove;
  size_t remove_count;
  record_id *unlink;  // those of them that turn out to have files
  size_t unlink_count;
} change;

// One try at writing it.
typedef struct edit {
  rocksdb_writebatch_t *batch;
  store_head head;
  bool sync;
} edit;

static bool is_repeated(const record_id *ids, size_t index) {
  for (size_t i = 0; i < index; i++) {
    if (ids[i] == ids[index]) return true;
  }
  return false;
}

static void edit_remove(edit *self, record_id id, const record_header *header) {
  records_delete(self->batch, id, header);
  self->head.digest -= format_digest(id);
  self->sync |= !(header->flags & RECORD_TEMPORARY);
}

static bool edit_fill(edit *self, database *source, change *wanted, status *error) {
  wanted->unlink_count = 0;
  for (size_t i = 0; i < wanted->remove_count; i++) {
    if (is_repeated(wanted->remove, i)) continue;
    record_header *header = records_read_header(source, wanted->remove[i], error);
    if (!header && error->code == STATUS_NOT_FOUND) continue;
    if (!header) return false;
    edit_remove(self, wanted->remove[i], header);
    if (header->flags & RECORD_BULK) wanted->unlink[wanted->unlink_count++] = wanted->remove[i];
    free(header);
  }
  if (!wanted->record) return true;
  self->head.last_id = MAXIMUM(self->head.last_id, wanted->id);
  self->head.digest += format_digest(wanted->id);
  self->sync |= !wanted->record->temporary;
  return records_put(self->batch, wanted->id, wanted->header, wanted->record, error);
}

static bool write_edit(store *self, edit *next, status *error) {
  if (rocksdb_writebatch_count(next->batch) == 0) return true;
  next->head.writes++;
  records_put_head(next->batch, &next->head);
  fault_point("store.before_batch");
  if (!database_write(self->database, next->batch, next->sync, error)) return false;
  fault_point("store.after_batch");
  self->head = next->head;
  if (next->sync) claim_advance(&self->claim, self->head.writes);
  return true;
}

static bool try_change(store *self, change *wanted, status *error) {
  const staging *files = &wanted->files;
  edit next = {.batch = rocksdb_writebatch_create(), .head = self->head};
  self->writable =
      edit_fill(&next, self->database, wanted, error) &&
      (files->count == 0 || database_ingest(self->database, files->paths, files->count, error)) &&
      write_edit(self, &next, error);
  rocksdb_writebatch_destroy(next.batch);
  return self->writable;
}

static bool add_digest(void *context, record_id id, const record_header *header, status *error) {
  (void)header, (void)error;
  *(uint64_t *)context += format_digest(id);
  return true;
}

static bool load_head(store *self, status *error) {
  uint64_t digest = 0;
  if (!records_read_head(self->database, &self->head, error) ||
      !records_visit(self->database, add_digest, &digest, error)) {
    return false;
  }
  if (self->head.writes < self->claim.synced_writes) {
    return status_fail(error, STATUS_DAMAGED,
                       "it is damaged: only %" PRIu64 " of its %" PRIu64 " writes can be read",
                       self->head.writes, self->claim.synced_writes);
  }
  return digest == self->head.digest ||
         status_fail(error, STATUS_DAMAGED, "it is damaged: some of its records are lost");
}

typedef struct sweep {
  hold_list *holds;
  edit *temporaries;  // gathers their removal; NULL keeps them
  record_id gap_start;
} sweep;

static bool sweep_to(void *context, record_id id, const record_header *header, status *error) {
  sweep *self = context;
  if (self->temporaries && (header->flags & RECORD_TEMPORARY)) {
    edit_remove(self->temporaries, id, header);
    return true;
  }
  record_id start = self->gap_start;
  self->gap_start = id + 1;
  return start == id || hold_list_sweep(self->holds, start, id, error);
}

// Opens it for writing, and deletes the bulk files between those of the records that stay.
static bool recover(store *self, database_mode mode, bool drop_temporaries, status *error) {
  if (!database_open(self->database, mode, error) || !load_head(self, error)) return false;
  fault_point("start.opened");
  edit next = {.batch = rocksdb_writebatch_create(), .head = self->head};
  sweep progress = {.holds = &self->holds, .temporaries = drop_temporaries ? &next : NULL};
  self->writable = records_visit(self->database, sweep_to, &progress, error) &&
                   hold_list_sweep(&self->holds, progress.gap_start, UINT64_MAX, error) &&
                   write_edit(self, &next, error);
  rocksdb_writebatch_destroy(next.batch);
  return self->writable;
}

static bool open_database(store *self, status *error) {
  // Opening for writing discards what RocksDB cannot read, so a damaged store is refused before.
  bool fresh = self->claim.synced_writes == 0;
  if (!fresh && !(database_open(self->database, DATABASE_READ, error) && load_head(self, error))) {
    return false;
  }
  return staging_reset(self->staging_folder, error) &&
         recover(self, fresh ? DATABASE_CREATE : DATABASE_WRITE, true, error);
}

bool store_exists(const char *folder) { return claim_exists(folder); }

store *store_open(const char *folder, status *error) {
  store *self = memory_new(store, 1);
  self->folder = memory_string(folder);
  self->staging_folder = memory_format("%s/staging", folder);
  self->database = self->holds.source = database_create(folder);
  pthread_mutex_init(&self->commit_lock, NULL);
  if (claim_take(&self->claim, folder, error)) {
    if (open_database(self, error)) {
      self->last_id = self->head.last_id;
      return self;
    }
    status_add_context(error, "cannot open the store in '%s'", folder);
  }
  store_close(self);
  return NULL;
}

void store_close(store *self) {
  if (!self) return;
  database_destroy(self->database);
  claim_release(&self->claim);
  pthread_mutex_destroy(&self->commit_lock);
  free(self->staging_folder);
  free(self->folder);
  free(self);
}

// RocksDB refuses all writes after one has failed, its own in the background included, and the
// cause may be long gone. So a failure earns a second try on a database that is opened afresh.
static bool commit(store *self, change *wanted, status *error) {
  pthread_mutex_lock(&self->commit_lock);
  uint64_t writes_before = self->head.writes;
  bool tried = self->writable;
  bool ok = tried && try_change(self, wanted, error);
  if (!ok && recover(self, DATABASE_WRITE, false, error)) {
    // If only the sync failed, recovery has found the write in the log and made it durable.
    ok = (tried && self->head.writes > writes_before) || try_change(self, wanted, error);
  }
  pthread_mutex_unlock(&self->commit_lock);
  // Unlinking is slow, so it holds up no other write.
  for (size_t i = 0; ok && i < wanted->unlink_count; i++) {
    fault_point("commit.unlinking");
    hold_list_unlink(&self->holds, wanted->unlink[i]);
  }
  return ok;
}

void store_tidy(store *self) { database_purge(self->database); }

bool store_check_room(const store *self, uint64_t bytes, status *error) {
  return staging_check_room(self->staging_folder, bytes, error);
}

static bool prepare(store *self, change *wanted, status *error) {
  wanted->id = ++self->last_id;
  wanted->header = format_header(wanted->record);
  if (!(wanted->header->flags & RECORD_BULK)) return true;
  return store_check_room(self, format_stored_bytes(wanted->header), error) &&
         staging_write(&wanted->files, self->database, self->staging_folder, wanted->record,
                       wanted->id, error);
}

bool store_write(store *self, const store_record *record, const record_id *remove,
                 size_t remove_count, record_id *id, status *error) {
  change wanted = {.record = record, .remove = remove, .remove_count = remove_count};
  wanted.unlink = memory_new(record_id, remove_count);
  status cause;
  bool ok = (!record || prepare(self, &wanted, &cause)) && commit(self, &wanted, &cause);
  staging_clear(&wanted.files);
  free(wanted.header);
  free(wanted.unlink);
  if (ok && record && id) *id = wanted.id;
  return ok || status_fail(error, cause.code, "cannot write to the store in '%s': %s", self->folder,
                           cause.message);
}

typedef struct listing {
  store *store;
  store_visitor *visit;
  void *context;
} listing;

static bool list_record(void *context, record_id id, const record_header *header, status *error) {
  const listing *self = context;
  if (header->flags & RECORD_TEMPORARY) return true;
  buffer *manifest = records_read_part(self->store->database, id, header, 0, error);
  if (!manifest)
    return error->code == STATUS_NOT_FOUND ||
           database_explain_read(self->store->database, id, error);
  bool ok = self->visit(self->context, id, (store_bytes){manifest->data, manifest->size}, error);
  buffer_release(manifest);
  return ok;
}

bool store_list(store *self, store_visitor *visit, void *context, status *error) {
  listing all = {.store = self, .visit = visit, .context = context};
  return records_visit(self->database, list_record, &all, error);
}

store_hold *store_hold_take(store *self, record_id id, status *error) {
  store_hold *hold = hold_list_take(&self->holds, id, error);
  if (!hold) database_explain_read(self->database, id, error);
  return hold;
}

buffer *store_read(store *self, record_id id, size_t array, status *error) {
  record_header *header = records_read_header(self->database, id, error);
  buffer *content = NULL;
  if (header && array < header->part_count - 1) {
    content = records_read_part(self->database, id, header, array + 1, error);
  } else if (header) {
    status_set(error, STATUS_INVALID, "it has no array %zu", array);
  }
  free(header);
  if (!content) database_explain_read(self->database, id, error);
  return content;
}
