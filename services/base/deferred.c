#include "services/base/deferred.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "services/base/memory.h"

// Frees the name.
static void *open_file(char *name) {
  void *handle = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  free(name);
  return handle;
}

static bool load(const deferred_library *self, status *error) {
  void *handle = open_file(memory_format("libweighpoint_%s.so", self->stem));
  if (!handle) handle = open_file(memory_format("lib%s.so.%d", self->stem, self->major));
  bool ok = handle != NULL;
  for (const deferred_function *each = self->functions; ok && each->name; each++) {
    *each->address = dlsym(handle, each->name);
    ok = *each->address != NULL;
  }
  return ok || status_fail(error, STATUS_INTERNAL, "cannot load lib%s: %s", self->stem, dlerror());
}

bool deferred_load(deferred_library *self, status *error) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  if (self->is_loaded) return true;
  pthread_mutex_lock(&lock);
  bool ok = self->is_loaded = self->is_loaded || load(self, error);
  pthread_mutex_unlock(&lock);
  return ok;
}
