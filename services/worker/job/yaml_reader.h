// YAML as JSON values. Scalars follow YAML 1.2's core schema, so 1e-3 is a number and `no` is text.
#ifndef SERVICES_WORKER_JOB_YAML_READER_H
#define SERVICES_WORKER_JOB_YAML_READER_H

#include <jansson.h>

#include "services/base/keys.h"

typedef struct yaml_source {
  const char *bytes;
  size_t size;
  const char *path;  // for messages, which then give the line too; NULL for a short value
  // A scalar at one of this table's KEY_TEXT keys stays text even if it looks like a number.
  const key *keys;
} yaml_source;

// The source's one document, or JSON's null if it is empty. Anchors and merge keys are expanded.
// NULL on failure. The caller owns the result.
json_t *yaml_read(const yaml_source *source, status *error);

// Whether the table has a KEY_TEXT key of this dotted name.
bool yaml_wants_text(const key *keys, const char *name);

#endif
