#include "services/cli/installation.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/files.h"
#include "services/base/memory.h"

char *installation_find(const char *name) {
  char *program = realpath("/proc/self/exe", NULL);
  if (!program) return NULL;
  char *path = memory_format("%s/%s", dirname(dirname(program)), name);
  free(program);
  if (files_exist(path)) return path;
  free(path);
  return NULL;
}

void installation_offer_python(void) {
  char *package = installation_find("python/weighpoint");
  if (!package) return;
  const char *others = getenv("PYTHONPATH");
  if (!others) others = "";
  char *path = memory_format("%s%s%s", dirname(package), *others ? ":" : "", others);
  setenv("PYTHONPATH", path, true);
  free(path);
  free(package);
}
