#include "storage/claim.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>
#include <xxhash.h>

#include "services/base/files.h"
#include "services/base/memory.h"

#define FILE_NAME "WEIGHPOINT"
#define HEADING "weighpoint store "
enum { FORMAT_VERSION = 1, TEXT_BYTES = 128 };

// The text always has the same length and lies in one sector, so it is overwritten whole.
static size_t compose(uint64_t writes, char text[TEXT_BYTES]) {
  return (size_t)snprintf(text, TEXT_BYTES, HEADING "%d\n%016" PRIx64 " %016" PRIx64 "\n",
                          FORMAT_VERSION, writes, (uint64_t)XXH3_64bits(&writes, sizeof writes));
}

static bool write_text(const claim *self) {
  char text[TEXT_BYTES];
  size_t length = compose(self->synced_writes, text);
  return pwrite(self->descriptor, text, length, 0) == (ssize_t)length;
}

static bool check_empty(const char *folder, status *error) {
  DIR *entries = opendir(folder);
  if (!entries) return status_fail_errno(error, "cannot read the folder '%s'", folder);
  bool empty = true;
  for (const struct dirent *entry; empty && (entry = readdir(entries));) {
    const char *name = entry->d_name;
    if (!strcmp(name, ".") || !strcmp(name, "..") || !strcmp(name, "lost+found")) continue;
    if (!strcmp(name, FILE_NAME)) continue;
    empty = status_fail(error, STATUS_EXISTS,
                        "'%s' holds other files, such as '%s', and is not a Weighpoint store: "
                        "name an empty or a new folder",
                        folder, name);
  }
  closedir(entries);
  return empty;
}

static bool parse_text(claim *self, const char *text, const char *folder, status *error) {
  if (!strncmp(text, HEADING, strlen(HEADING))) {
    char *rest;
    long version = strtol(text + strlen(HEADING), &rest, 10);
    if (version > FORMAT_VERSION) {
      return status_fail(error, STATUS_UNSUPPORTED,
                         "the store in '%s' has format %ld, and this Weighpoint reads format %d: "
                         "use a newer one",
                         folder, version, FORMAT_VERSION);
    }
    self->synced_writes = strtoull(rest, NULL, 16);
  }
  char expected[TEXT_BYTES];
  compose(self->synced_writes, expected);
  return !strcmp(text, expected) ||
         status_fail(error, STATUS_DAMAGED, "'%s/" FILE_NAME "' is damaged", folder);
}

static bool lock_and_read(claim *self, const char *folder, status *error) {
  if (flock(self->descriptor, LOCK_EX | LOCK_NB)) {
    if (errno != EWOULDBLOCK) return status_fail_errno(error, "cannot lock '%s'", folder);
    return status_fail(error, STATUS_EXISTS, "'%s' is in use by another process", folder);
  }
  char text[TEXT_BYTES] = "";
  ssize_t length = pread(self->descriptor, text, sizeof text - 1, 0);
  if (length < 0) return status_fail_errno(error, "cannot read '%s/" FILE_NAME "'", folder);
  if (length > 0 || !check_empty(folder, error)) return parse_text(self, text, folder, error);
  return (write_text(self) && !fsync(self->descriptor)) ||
         status_fail_errno(error, "cannot write in '%s'", folder);
}

bool claim_exists(const char *folder) {
  char *path = memory_format("%s/" FILE_NAME, folder);
  bool found = files_exist(path);
  free(path);
  return found;
}

bool claim_take(claim *self, const char *folder, status *error) {
  *self = (claim){.descriptor = -1};
  char *path = memory_format("%s/" FILE_NAME, folder);
  bool ok = files_make_folder(folder, error) && (files_exist(path) || check_empty(folder, error));
  if (ok) {
    self->descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    ok = self->descriptor >= 0 ? lock_and_read(self, folder, error)
                               : status_fail_errno(error, "cannot write in '%s'", folder);
  }
  free(path);
  return ok;
}

void claim_advance(claim *self, uint64_t synced_writes) {
  self->synced_writes = synced_writes;
  write_text(self);
}

void claim_release(claim *self) {
  if (self->descriptor >= 0) close(self->descriptor);
  self->descriptor = -1;
}
