#include "services/worker/data/hub.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/files.h"
#include "services/base/memory.h"
#include "services/worker/data/cache.h"
#include "services/worker/data/helper.h"

bool hub_is_name(const char *text) {
  static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
  size_t owner = strspn(text, letters);
  if (!owner || *text == '.' || text[owner] != '/') return false;
  const char *name = text + owner + 1;
  return *name && !name[strspn(name, letters)] && !files_exist(text);
}

// A link in the cache says that a commit's files are all there.
static char *link_path(const char *name, const char *commit, status *error) {
  char *description = memory_format("%s at %s", name, commit);
  char *path = cache_path(description, ".model", error);
  free(description);
  return path;
}

static char *find_fetched(const char *name, const char *commit) {
  char *link = link_path(name, commit, &(status){0});
  char *folder = link ? realpath(link, NULL) : NULL;
  free(link);
  return folder;
}

// Without the link, the next start only takes longer.
static void remember(const char *name, const char *folder) {
  char *link = link_path(name, basename(folder), &(status){0});
  if (link && !files_exist(link)) unlink(link);
  if (link) (void)!symlink(folder, link);
  free(link);
}

char *hub_fetch(const char *name, const char *revision, status *error) {
  char *folder = revision ? find_fetched(name, revision) : NULL;
  helper *python = folder ? NULL : helper_start(error);
  if (!python) return folder;
  json_t *request = json_pack("{ssssss?}", "call", "fetch", "name", name, "revision", revision);
  json_t *answer = helper_call(python, request, error);
  helper_stop(python);
  if (!answer) return NULL;
  folder = memory_string(json_string_value(json_object_get(answer, "folder")));
  json_decref(answer);
  remember(name, folder);
  return folder;
}
