#include "services/worker/job/job_document.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/files.h"
#include "services/base/memory.h"
#include "services/worker/job/job_keys.h"
#include "services/worker/job/yaml_reader.h"

static json_t *read_file(const char *path, status *error) {
  buffer *content = files_map(path, error);
  if (!content) return NULL;
  yaml_source source = {content->data, content->size, path, job_keys};
  json_t *document = yaml_read(&source, error);
  buffer_release(content);
  if (!document || json_is_object(document)) return document;
  if (json_is_null(document)) return json_object();
  json_decref(document);
  status_set(error, STATUS_INVALID, "%s is not a job: it must hold lines like 'key: value'", path);
  return NULL;
}

// Text is taken as the shell gave it, so that a path with '#' or ': ' needs no second quoting.
static json_t *read_value(const char *name, const char *text, status *error) {
  bool quoted = *text == '"' || *text == '\'';
  if (quoted || !strcmp(text, "null") || !yaml_wants_text(job_keys, name)) {
    return yaml_read(&(yaml_source){.bytes = text, .size = strlen(text)}, error);
  }
  json_t *value = json_string(text);
  if (!value) status_set(error, STATUS_INVALID, "not UTF-8 text");
  return value;
}

// Makes the mappings on the way to a dotted name, from its part at `start` on.
static bool set_value(json_t *object, const char *name, size_t start, json_t *value,
                      status *error) {
  const char *part = name + start;
  size_t length = strcspn(part, ".");
  if (length == 0) return status_fail(error, STATUS_INVALID, "a part of the key is empty");
  json_t *section = json_object_getn(object, part, length);
  if (!part[length]) return json_object_setn_nocheck(object, part, length, value) == 0;
  if (!section || json_is_null(section)) {
    section = json_object();
    if (json_object_setn_new_nocheck(object, part, length, section)) abort();
  }
  if (json_is_object(section)) return set_value(section, name, start + length + 1, value, error);
  return status_fail(error, STATUS_INVALID, "%.*s is not a mapping of keys", (int)(start + length),
                     name);
}

void job_document_default(json_t *document, const char *name, json_t *value) {
  if (!keys_lookup(document, name)) set_value(document, name, 0, value, &(status){0});
  json_decref(value);
}

static bool apply_override(json_t *document, const char *override, status *error) {
  const char *equals = strchr(override, '=');
  if (!equals) {
    return status_fail(error, STATUS_INVALID,
                       "'%s' is not of the form key=value; a job's file goes first", override);
  }
  if (!equals[1]) {
    return status_fail(error, STATUS_INVALID, "'%s' has no value; '%snull' restores the default",
                       override, override);
  }
  char *name = memory_format("%.*s", (int)(equals - override), override);
  json_t *value = read_value(name, equals + 1, error);
  bool ok = value && set_value(document, name, 0, value, error);
  json_decref(value);
  free(name);
  return ok || status_wrap(error, "in '%.200s'", override);
}

json_t *job_document_read(const char *path, char *const *overrides, size_t override_count,
                          status *error) {
  json_t *document = path ? read_file(path, error) : json_object();
  for (size_t i = 0; document && i < override_count; i++) {
    if (apply_override(document, overrides[i], error)) continue;
    json_decref(document);
    return NULL;
  }
  return document;
}
