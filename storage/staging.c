#include "storage/staging.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "services/base/fault.h"
#include "services/base/files.h"
#include "services/base/memory.h"

// A file's size bounds its index, which is held in memory, and the dirty pages before its sync.
enum { FILE_BYTES = 256 << 20, RESERVE_BYTES = 16 << 20 };

typedef struct file_cutter {
  staging *files;
  const char *folder;
  record_id id;
  rocksdb_sstfilewriter_t *writer;
  size_t file_bytes;  // 0 while no file is open
} file_cutter;

bool staging_reset(const char *folder, status *error) {
  return files_remove_tree(folder, error) && files_make_folder(folder, error);
}

bool staging_check_room(const char *folder, uint64_t bytes, status *error) {
  struct statvfs disk;
  if (statvfs(folder, &disk) || disk.f_blocks == 0) return true;  // some do not tell
  uint64_t available = (uint64_t)disk.f_bavail * disk.f_frsize;
  if (available >= RESERVE_BYTES && available - RESERVE_BYTES >= bytes) return true;
  return status_fail(error, STATUS_EXHAUSTED,
                     "No space left on device: %.0f MB are needed and %.0f MB are free",
                     (double)(bytes + RESERVE_BYTES) / 1e6, (double)available / 1e6);
}

static bool open_file(file_cutter *self, status *error) {
  staging *files = self->files;
  char *path = memory_format("%s/%" PRIu64 "-%zu.sst", self->folder, self->id, files->count);
  memory_append(files->paths, files->count) = path;
  char *message = NULL;
  rocksdb_sstfilewriter_open(self->writer, path, &message);
  return database_check(message, error);
}

static bool finish_file(file_cutter *self, status *error) {
  char *message = NULL;
  fault_point("store.staging");
  rocksdb_sstfilewriter_finish(self->writer, &message);
  self->file_bytes = 0;
  return database_check(message, error);
}

static bool add_chunk(void *context, const stored_key *key, store_bytes sealed, status *error) {
  file_cutter *self = context;
  if (self->file_bytes >= FILE_BYTES && !finish_file(self, error)) return false;
  if (self->file_bytes == 0 && !open_file(self, error)) return false;
  char *message = NULL;
  rocksdb_sstfilewriter_put(self->writer, key->bytes, key->size, sealed.data, sealed.size,
                            &message);
  self->file_bytes += sealed.size;
  return database_check(message, error);
}

bool staging_write(staging *self, const database *target, const char *folder,
                   const store_record *record, record_id id, status *error) {
  file_cutter cutter = {
      .files = self, .folder = folder, .id = id, .writer = database_file_writer(target)};
  bool ok = format_chunks(record, id, add_chunk, &cutter, error) && finish_file(&cutter, error);
  rocksdb_sstfilewriter_destroy(cutter.writer);
  return ok;
}

void staging_clear(staging *self) {
  for (size_t i = 0; i < self->count; i++) {
    unlink(self->paths[i]);
    free(self->paths[i]);
  }
  free((void *)self->paths);
  *self = (staging){0};
}
