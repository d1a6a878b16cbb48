#include "services/parameter/shelf.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "services/base/fault.h"
#include "services/base/files.h"
#include "services/base/memory.h"
#include "services/parameter/inventory.h"
#include "services/rpc/message.h"

#define INDEX_PREFIX "index-"
#define COMMIT_PREFIX "commit-"
enum { FORMAT_VERSION = 1, CHECKSUM_BYTES = 8 };

typedef struct file {
  char *path;
  int descriptor;
} file;

static char *index_path(const shelf *self, uint64_t number) {
  return memory_format("%s/" INDEX_PREFIX "%016" PRIx64, self->folder, number);
}

static char *commit_path(const shelf *self, origin name) {
  return memory_format("%s/" COMMIT_PREFIX "%016" PRIx64 "-%016" PRIx64, self->folder, name.epoch,
                       name.id);
}

// Steps over a prefix and the 16 hexadecimal digits after it.
static bool take_number(const char **text, const char *prefix, uint64_t *number) {
  size_t length = strlen(prefix);
  if (strncmp(*text, prefix, length) != 0 || strspn(*text + length, "0123456789abcdef") != 16) {
    return false;
  }
  *number = strtoull(*text + length, (char **)text, 16);
  return true;
}

static bool is_index(const char *name, uint64_t *number) {
  return take_number(&name, INDEX_PREFIX, number) && !*name;
}

static bool is_commit(const char *name, origin *result) {
  return take_number(&name, COMMIT_PREFIX, &result->epoch) &&
         take_number(&name, "-", &result->id) && !*name;
}

// These two take the path, which `close_file` frees, also after a failure.
static bool create_file(file *self, char *path, status *error) {
  unlink(path);  // a torn one
  *self = (file){path, open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)};
  return self->descriptor >= 0 || status_fail_errno(error, "cannot write '%s'", path);
}

static bool open_file(file *self, char *path, status *error) {
  *self = (file){path, open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  return self->descriptor >= 0 || status_fail_errno(error, "cannot read '%s'", path);
}

static void close_file(file *self) {
  if (self->descriptor >= 0) close(self->descriptor);
  free(self->path);
}

// A mount may know no sync, and may report a failed upload only when the file is closed.
static bool finish_file(file *self, bool ok, status *error) {
  bool is_synced =
      ok && (!fsync(self->descriptor) || errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP);
  if (is_synced) {
    is_synced = !close(self->descriptor);
    self->descriptor = -1;
  }
  if (ok && !is_synced) status_set_errno(error, "cannot write '%s'", self->path);
  if (is_synced) files_sync_name(self->path, &(status){0});  // a bucket has no folders to sync
  if (!is_synced) unlink(self->path);
  close_file(self);
  return is_synced;
}

static bool write_pieces(void *context, rpc_data data, status *error) {
  const file *self = context;
  bool ok = true;
  for (const struct iovec *each = data.pieces; ok && each < data.pieces + data.count; each++) {
    ok = files_write_all(self->descriptor, each->iov_base, each->iov_len, self->path, error);
    fault_point("mirror.writing");
  }
  return ok;
}

static bool read_pieces(void *context, rpc_data data, status *error) {
  const file *self = context;
  for (const struct iovec *each = data.pieces; each < data.pieces + data.count; each++) {
    for (size_t done = 0; done < each->iov_len;) {
      ssize_t count = read(self->descriptor, (char *)each->iov_base + done, each->iov_len - done);
      if (count == 0) return status_fail(error, STATUS_DAMAGED, "it is cut short");
      if (count < 0 && errno != EINTR) return status_fail_errno(error, "it cannot be read");
      if (count > 0) done += (size_t)count;
    }
  }
  return true;
}

bool shelf_put(const shelf *self, const store_hold *commit, origin name, status *error) {
  file target;
  bool ok = create_file(&target, commit_path(self, name), error) &&
            parcel_write(commit, name, (parcel_stream){write_pieces, &target}, error);
  return finish_file(&target, ok, error);
}

bool shelf_fetch(void *self, const parcel_order *order, stored_record *result, status *error) {
  file source;
  bool ok = open_file(&source, commit_path(self, order->name), error) &&
            (parcel_store((parcel_stream){read_pieces, &source}, order, ((shelf *)self)->room,
                          result, error) ||
             status_wrap(error, "'%s'", source.path));
  close_file(&source);
  return ok;
}

// *index stays NULL for one that is torn.
static bool parse_index(const buffer *content, uint64_t number, PbMirrorIndex **index,
                        status *error) {
  if (content->size < CHECKSUM_BYTES) return true;
  size_t size = content->size - CHECKSUM_BYTES;
  uint64_t checksum = XXH3_64bits_withSeed(content->data, size, number);
  if (memcmp(&checksum, (char *)content->data + size, CHECKSUM_BYTES) != 0) return true;
  *index = pb_mirror_index__unpack(NULL, size, content->data);
  if (*index && (*index)->format > FORMAT_VERSION) {
    return status_fail(error, STATUS_UNSUPPORTED, "it has format %u, and this version reads %d",
                       (*index)->format, FORMAT_VERSION);
  }
  return inventory_check(*index ? (*index)->held : NULL, error);
}

static bool read_index(shelf *self, uint64_t number, status *error) {
  file source;
  struct stat info;
  bool ok = open_file(&source, index_path(self, number), error) &&
            (!fstat(source.descriptor, &info) || status_fail_errno(error, "it cannot be read"));
  buffer *content = ok ? buffer_create((size_t)info.st_size, error) : NULL;
  PbMirrorIndex *index = NULL;
  ok = content &&
       read_pieces(&source, (rpc_data){&(struct iovec){content->data, content->size}, 1}, error) &&
       parse_index(content, number, &index, error);
  if (ok && index) {
    self->index = rpc_copy(index->held);
    self->number = number;
  }
  rpc_free(index);
  buffer_release(content);
  close_file(&source);
  return ok;
}

static void free_entries(struct dirent **entries, int count) {
  for (int i = 0; i < count; i++) free(entries[i]);
  free((void *)entries);
}

// An index is removed only once the next is whole, so all but the first have had a whole one.
bool shelf_read(shelf *self, status *error) {
  if (!files_make_folder(self->folder, error)) return false;
  struct dirent **entries;
  int count = scandir(self->folder, &entries, NULL, alphasort);
  if (count < 0) return status_fail_errno(error, "cannot read '%s'", self->folder);
  shelf found = {self->folder, self->room};
  bool ok = true;
  uint64_t highest = 0;
  for (int i = count; ok && !found.index && i-- > 0;) {
    uint64_t number;
    if (!is_index(entries[i]->d_name, &number)) continue;
    highest = MAXIMUM(highest, number);
    ok = read_index(&found, number, error);
  }
  free_entries(entries, count);
  if (!ok) return false;
  if (!found.index && highest > 1)
    return status_fail(error, STATUS_DAMAGED, "its index is damaged");
  if (!found.index) found.index = inventory_none();
  shelf_clear(self);
  *self = found;
  return true;
}

void shelf_clear(shelf *self) { rpc_free(self->index); }

static void remove_file(char *path) {
  unlink(path);  // what stays is swept at the next start
  free(path);
}

static bool write_index(const shelf *self, const PbInventories *held, status *error) {
  PbMirrorIndex index = PB_MIRROR_INDEX__INIT;
  index.format = FORMAT_VERSION;
  index.held = (PbInventories *)held;
  size_t size;
  uint8_t *bytes = rpc_pack(&index, &size);
  uint64_t checksum = XXH3_64bits_withSeed(bytes, size, self->number + 1);
  struct iovec pieces[] = {{bytes, size}, {&checksum, CHECKSUM_BYTES}};
  file target;
  bool ok = create_file(&target, index_path(self, self->number + 1), error) &&
            write_pieces(&target, (rpc_data){pieces, 2}, error);
  free(bytes);
  return finish_file(&target, ok, error);
}

bool shelf_publish(shelf *self, const PbInventories *index, status *error) {
  if (!write_index(self, index, error)) return false;
  fault_point("mirror.published");
  remove_file(index_path(self, self->number++));
  for (size_t i = 0; i < self->index->n_components; i++) {
    const PbInventory *old = self->index->components[i];
    for (size_t j = 0; j < old->n_commits; j++) {
      origin name = origin_from_message(old->commits[j]);
      if (inventory_has_commit(inventory_find(index, old->component), name)) continue;
      remove_file(commit_path(self, name));
    }
  }
  PbInventories *last = self->index;
  self->index = rpc_copy(index);
  rpc_free(last);
  return true;
}

static bool is_named(const PbInventories *index, origin commit) {
  for (size_t i = 0; i < index->n_components; i++) {
    if (inventory_has_commit(index->components[i], commit)) return true;
  }
  return false;
}

void shelf_sweep(const shelf *self) {
  struct dirent **entries;
  int count = scandir(self->folder, &entries, NULL, alphasort);
  for (int i = 0; i < count; i++) {
    const char *name = entries[i]->d_name;
    uint64_t number;
    origin commit;
    if ((is_index(name, &number) && number != self->number) ||
        (is_commit(name, &commit) && !is_named(self->index, commit))) {
      remove_file(memory_format("%s/%s", self->folder, name));
    }
  }
  if (count >= 0) free_entries(entries, count);
}
