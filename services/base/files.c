#include "services/base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "services/base/memory.h"

static buffer *map_descriptor(int descriptor, const char *path, status *error) {
  struct stat info;
  if (fstat(descriptor, &info) || !S_ISREG(info.st_mode)) {
    status_set(error, STATUS_INVALID, "cannot read '%s': it is not a regular file", path);
    return NULL;
  }
  size_t size = (size_t)info.st_size;
  if (size == 0) return buffer_create(0, error);
  void *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data != MAP_FAILED) return buffer_adopt_mapping(data, size);
  status_set_errno(error, "cannot read '%s'", path);
  return NULL;
}

buffer *files_map(const char *path, status *error) {
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) {
    status_set_errno(error, "cannot read '%s'", path);
    return NULL;
  }
  buffer *content = map_descriptor(descriptor, path, error);
  close(descriptor);
  return content;
}

bool files_write_all(int descriptor, const void *bytes, size_t size, const char *path,
                     status *error) {
  for (size_t done = 0; done < size;) {
    ssize_t written = write(descriptor, (const char *)bytes + done, size - done);
    if (written < 0 && errno != EINTR) return status_fail_errno(error, "cannot write '%s'", path);
    if (written > 0) done += (size_t)written;
  }
  return true;
}

bool files_sync_name(const char *path, status *error) {
  char *copy = memory_string(path);
  int folder = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  bool ok = (folder >= 0 && !fsync(folder)) || status_fail_errno(error, "cannot write '%s'", path);
  if (folder >= 0) close(folder);
  free(copy);
  return ok;
}

bool files_replace(const char *path, const void *bytes, size_t size, status *error) {
  char *draft = memory_format("%s.partial", path);
  int descriptor = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  bool ok = descriptor >= 0 ? files_write_all(descriptor, bytes, size, path, error)
                            : status_fail_errno(error, "cannot write '%s'", path);
  if (ok && (fsync(descriptor) || rename(draft, path))) {
    ok = status_fail_errno(error, "cannot write '%s'", path);
  }
  if (descriptor >= 0) close(descriptor);
  if (!ok) unlink(draft);
  free(draft);
  return ok && files_sync_name(path, error);
}

bool files_make_folder(const char *path, status *error) {
  // It would become a local folder called "s3:", and pass for a copy that is safe elsewhere.
  if (!strncmp(path + strcspn(path, ":/"), "://", 3)) {
    return status_fail(error, STATUS_INVALID, "'%s' is a URL: mount it, and name that folder",
                       path);
  }
  bool ok = true;
  for (size_t end = 1; ok && end <= strlen(path); end++) {
    if (path[end] != '/' && path[end] != '\0') continue;
    char *part = memory_format("%.*s", (int)end, path);
    if (mkdir(part, 0777) && errno != EEXIST) {
      ok = status_fail_errno(error, "cannot create the folder '%s'", path);
    }
    free(part);
  }
  struct stat info;
  if (ok && (stat(path, &info) || !S_ISDIR(info.st_mode))) {
    return status_fail(error, STATUS_INVALID, "'%s' is not a folder", path);
  }
  return ok;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
  (void)info, (void)kind, (void)place;
  return remove(path);
}

bool files_remove_tree(const char *path, status *error) {
  if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT) return true;
  return status_fail_errno(error, "cannot remove '%s'", path);
}

bool files_exist(const char *path) { return access(path, F_OK) == 0; }
