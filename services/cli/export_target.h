// Where an export goes, and in what form.
#ifndef SERVICES_CLI_EXPORT_TARGET_H
#define SERVICES_CLI_EXPORT_TARGET_H

#include "services/base/safetensors.h"

typedef struct export_target {
  const char *path;
  bool is_file;
  size_t shard_bytes;  // of a folder
  dtype type;
  bool converts;  // whether the user named the type
} export_target;

static inline bool export_target_write(const export_target *self,
                                       const safetensors_content *content, status *error) {
  return self->is_file ? safetensors_write_file(self->path, content, error)
                       : safetensors_write_folder(self->path, content, self->shard_bytes, error);
}

#endif
