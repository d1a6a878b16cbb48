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

static char *ask(helper *python, const char *name, const char *revision, bool weights,
                 status *error) {
  json_t *request = json_pack("{ss ss ss? sb}", "call", "fetch", "name", name, "revision", revision,
                              "weights", weights);
  json_t *answer = helper_call(python, request, error);
  const char *folder = json_string_value(json_object_get(answer, "folder"));
  char *copy = folder ? memory_string(folder) : NULL;
  json_decref(answer);
  return copy;
}

char *hub_fetch(const char *name, const char *revision, hub_check *check, status *error) {
  char *folder = revision ? find_fetched(name, revision) : NULL;
  helper *python = folder ? NULL : helper_start(error);
  if (!python) return folder;
  char *start = ask(python, name, revision, false, error);
  if (start && check(start, error)) folder = ask(python, name, basename(start), true, error);
  free(start);
  helper_stop(python);
  if (folder) remember(name, folder);
  return folder;
}
