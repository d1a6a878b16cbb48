// Whole files and folders.
#ifndef SERVICES_BASE_FILES_H
#define SERVICES_BASE_FILES_H

#include <stddef.h>

#include "services/base/buffer.h"
#include "services/base/status.h"

// A regular file's bytes, mapped read-only; NULL on failure.
buffer *files_map(const char *path, status *error);

// Writes all the bytes, however many calls that takes. `path` is for the message.
bool files_write_all(int descriptor, const void *bytes, size_t size, const char *path,
                     status *error);

// Makes the entry for `path` in its folder survive a power loss.
bool files_sync_name(const char *path, status *error);

// Replaces a file so that a crash leaves the old content or the new.
bool files_replace(const char *path, const void *bytes, size_t size, status *error);

// Like `mkdir -p`.
bool files_make_folder(const char *path, status *error);

// Like `rm -rf`; follows no links.
bool files_remove_tree(const char *path, status *error);

bool files_exist(const char *path);

#endif
