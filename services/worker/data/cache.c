#include "services/worker/data/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "services/base/files.h"
#include "services/base/memory.h"

static char *find_folder(void) {
  static const char *const places[][2] = {
      {"WEIGHPOINT_CACHE", ""}, {"XDG_CACHE_HOME", "/weighpoint"}, {"HOME", "/.cache/weighpoint"}};
  for (size_t i = 0; i < ARRAY_LENGTH(places); i++) {
    const char *root = getenv(places[i][0]);
    if (root && *root) return memory_format("%s%s", root, places[i][1]);
  }
  return memory_string(".cache/weighpoint");
}

char *cache_path(const char *description, const char *suffix, status *error) {
  char *folder = find_folder();
  bool is_new = !files_exist(folder);
  char *path = NULL;
  if (files_make_folder(folder, error)) {
    if (is_new) chmod(folder, 0700);  // tokens are as private as the text that they came from
    XXH128_hash_t hash = XXH3_128bits(description, strlen(description));
    path =
        memory_format("%s/%016" PRIx64 "%016" PRIx64 "%s", folder, hash.high64, hash.low64, suffix);
  } else {
    status_add_context(error, "the cache, which $WEIGHPOINT_CACHE can move");
  }
  free(folder);
  return path;
}

int cache_lock(const char *path, status *error) {
  char *name = memory_format("%s.lock", path);
  int lock = open(name, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (lock < 0 || TEMP_FAILURE_RETRY(flock(lock, LOCK_EX))) {
    status_set_errno(error, "the cache, which $WEIGHPOINT_CACHE can move: cannot lock '%s'", name);
    if (lock >= 0) close(lock);
    lock = -1;
  }
  free(name);
  return lock;
}
