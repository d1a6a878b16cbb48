#include "tests/support/check.h"

#include <stdlib.h>

#include "services/base/files.h"
#include "services/base/memory.h"

static char **paths;  // folders and paths in them, alternating
static size_t path_count;

static void remove_scratch(void) {
  status ignored;
  for (size_t i = 0; i < path_count; i++) {
    if (i % 2 == 0) files_remove_tree(paths[i], &ignored);
    free(paths[i]);
  }
  free((void *)paths);
}

const char *check_scratch_path(const char *name) {
  const char *parent = getenv("TEST_TMPDIR");
  char *folder = memory_format("%s/weighpoint-XXXXXX", parent ? parent : "/tmp");
  assert_non_null(mkdtemp(folder));
  if (path_count == 0) atexit(remove_scratch);
  memory_append(paths, path_count) = folder;
  memory_append(paths, path_count) = memory_format("%s/%s", folder, name);
  return paths[path_count - 1];
}
