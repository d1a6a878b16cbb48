#include "services/worker/records/drafts.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "services/base/files.h"
#include "services/base/memory.h"
#include "services/base/random.h"

#define PREFIX ".drafts-"

enum { APPENDING = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC };

static int is_drafts(const struct dirent *entry) {
  return !strncmp(entry->d_name, PREFIX, strlen(PREFIX));
}

// The order matters. The check shows that those listed before it are of earlier processes, and that
// a later one will list this one's.
bool drafts_open(drafts *self, const char *out, drafts_check *check, const void *context,
                 status *error) {
  *self = (drafts){out, memory_format("%s/" PREFIX "%016" PRIx64, out, random_identifier()), -1};
  if (!files_make_folder(self->folder, error)) return status_wrap(error, "out");
  self->descriptor = open(self->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  struct dirent **entries;
  int count = self->descriptor < 0 ? -1 : scandir(out, &entries, is_drafts, NULL);
  if (count < 0) return status_fail_errno(error, "cannot read '%s'", out);
  bool ok = check(context, error);
  for (int i = 0; i < count; i++) {
    char *other = memory_format("%s/%s", out, entries[i]->d_name);
    ok = ok && (!strcmp(other, self->folder) || files_remove_tree(other, error));
    free(other);
    free(entries[i]);
  }
  free((void *)entries);
  return ok;
}

void drafts_close(drafts *self) {
  if (self->descriptor >= 0) close(self->descriptor);
  files_remove_tree(self->folder, &(status){0});
  free(self->folder);
}

static int replace_by_copy(const drafts *self, const char *name, const char *path, status *error) {
  buffer *content = files_map(path, error);
  if (!content) return -1;
  int copy = openat(self->descriptor, name, APPENDING, 0666);
  bool ok = copy >= 0 ? files_write_all(copy, content->data, content->size, path, error)
                      : status_fail_errno(error, "cannot write '%s'", path);
  buffer_release(content);
  if (ok) flock(copy, LOCK_EX | LOCK_NB);
  if (ok && (fsync(copy) || renameat(self->descriptor, name, AT_FDCWD, path))) {
    ok = status_fail_errno(error, "cannot write '%s'", path);
  }
  if (ok && files_sync_name(path, error)) return copy;
  if (copy >= 0) close(copy);
  return -1;
}

// Locks do not reach across all shared file systems, so they are trusted only with an empty file.
static bool is_untouched(int descriptor) {
  struct stat info;
  bool is_held = flock(descriptor, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK;
  return !is_held && !fstat(descriptor, &info) && info.st_size == 0;
}

int drafts_take_file(const drafts *self, const char *name, status *error) {
  char *path = memory_format("%s/%s", self->out, name);
  int descriptor = open(path, APPENDING, 0666);
  if (descriptor < 0) {
    status_set_errno(error, "cannot write '%s'", path);
  } else if (!is_untouched(descriptor)) {
    close(descriptor);
    descriptor = replace_by_copy(self, name, path, error);
  }
  free(path);
  return descriptor;
}

static bool share_a_name(const char *one, const char *other) {
  DIR *listing = opendir(one);
  bool found = false;
  for (const struct dirent *entry; listing && !found && (entry = readdir(listing));) {
    char *path = memory_format("%s/%s", other, entry->d_name);
    found = *entry->d_name != '.' && files_exist(path);
    free(path);
  }
  if (listing) closedir(listing);
  return found;
}

// The old one ends up among the drafts. Network file systems cannot exchange two names.
static bool replace_folder(int folder, const char *name, const char *target) {
  return !renameat2(folder, name, AT_FDCWD, target, RENAME_EXCHANGE) ||
         (!renameat(AT_FDCWD, target, folder, "old") && !renameat(folder, name, AT_FDCWD, target));
}

static bool move_folder(const drafts *self, const char *name, const char *target, status *error) {
  if (!renameat(self->descriptor, name, AT_FDCWD, target)) return true;
  if (errno == ENOTEMPTY || errno == EEXIST) {
    char *draft = memory_format("%s/%s", self->folder, name);
    bool is_alike = share_a_name(draft, target);
    free(draft);
    if (!is_alike) {
      return status_fail(error, STATUS_EXISTS, "'%s' holds other files than a %s's", target, name);
    }
    if (replace_folder(self->descriptor, name, target)) return true;
  }
  return status_fail_errno(error, "cannot write the folder '%s'", target);
}

bool drafts_publish_folder(const drafts *self, const char *name, status *error) {
  char *target = memory_format("%s/%s", self->out, name);
  bool ok = move_folder(self, name, target, error) && files_sync_name(target, error);
  free(target);
  return ok;
}
