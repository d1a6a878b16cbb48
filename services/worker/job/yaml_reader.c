#include "services/worker/job/yaml_reader.h"

#include <errno.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "services/base/memory.h"

// Aliases can make a short file expand without end.
enum { MAX_BYTES = 1 << 16, MAX_VALUES = 5000, MAX_DEPTH = 16 };

typedef struct converter {
  const yaml_source *source;
  yaml_document_t document;
  int values, depth;
  status *error;
} converter;

bool yaml_wants_text(const key *keys, const char *name) {
  for (const key *entry = keys; entry && entry->name; entry++) {
    if (!strcmp(entry->name, name)) return entry->type == KEY_TEXT;
  }
  return false;
}

// Puts the place before the message that the error holds. `line` counts from 0.
static json_t *locate(const converter *self, size_t line) {
  const char *path = self->source->path;
  if (path) status_add_context(self->error, "%s, line %zu", path, line + 1);
  return NULL;
}

#define refuse(self, node, ...) \
  (status_set((self)->error, STATUS_INVALID, __VA_ARGS__), locate(self, (node)->start_mark.line))

static bool matches(const char *text, const char *pattern) {
  regex_t compiled;
  if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB)) abort();
  bool found = regexec(&compiled, text, 0, NULL, 0) == 0;
  regfree(&compiled);
  return found;
}

// NULL for what is not a finite number, since JSON has no others.
static json_t *resolve_number(const char *text) {
  if (matches(text, "^([-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+)$")) {
    int base = strchr(text, 'x') ? 16 : 10;
    errno = 0;
    long long value = strchr(text, 'o') ? strtoll(text + 2, NULL, 8) : strtoll(text, NULL, base);
    if (errno == 0) return json_integer(value);
  }
  if (!matches(text, "^[-+]?(\\.[0-9]+|[0-9]+(\\.[0-9]*)?)([eE][-+]?[0-9]+)?$")) return NULL;
  return json_real(strtod(text, NULL));
}

static json_t *convert_scalar(const converter *self, const yaml_node_t *node, const char *name) {
  const char *text = (const char *)node->data.scalar.value;
  if (strlen(text) != node->data.scalar.length) return refuse(self, node, "text holds a NUL");
  // libyaml gives the string tag to every scalar that has none.
  bool tagged = strcmp((const char *)node->tag, YAML_STR_TAG) != 0;
  if (node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE && !tagged) return json_string(text);
  if (matches(text, "^(null|Null|NULL|~)?$")) return json_null();
  if (yaml_wants_text(self->source->keys, name)) return json_string(text);
  if (matches(text, "^(true|True|TRUE)$")) return json_true();
  if (matches(text, "^(false|False|FALSE)$")) return json_false();
  json_t *number = resolve_number(text);
  return number ? number : json_string(text);
}

static json_t *convert(converter *self, int index, const char *name);

static json_t *convert_sequence(converter *self, const yaml_node_t *node, const char *name) {
  json_t *array = json_array();
  const yaml_node_item_t *end = node->data.sequence.items.top;
  for (const yaml_node_item_t *item = node->data.sequence.items.start; item < end; item++) {
    if (json_array_append_new(array, convert(self, *item, name)) == 0) continue;
    json_decref(array);
    return NULL;
  }
  return array;
}

// Adds the pairs of a mapping, or of a list of them, whose keys `merged` lacks.
static bool merge(json_t *merged, json_t *value) {
  if (!json_is_array(value)) return json_object_update_missing(merged, value) == 0;
  for (size_t i = 0; i < json_array_size(value); i++) {
    if (json_object_update_missing(merged, json_array_get(value, i))) return false;
  }
  return true;
}

static bool convert_pair(converter *self, const yaml_node_pair_t *pair, const char *section,
                         json_t *own, json_t *merged) {
  const yaml_node_t *label = yaml_document_get_node(&self->document, pair->key);
  if (label->type != YAML_SCALAR_NODE) return refuse(self, label, "a key must be a plain word");
  const char *part = (const char *)label->data.scalar.value;
  if (!strcmp(part, "<<")) {
    json_t *value = convert(self, pair->value, section);
    bool ok = value && (merge(merged, value) || refuse(self, label, "'<<' needs a mapping"));
    json_decref(value);
    return ok;
  }
  char *name = memory_format("%s%s%s", section, *section ? "." : "", part);
  json_t *value = json_object_get(own, part) ? refuse(self, label, "'%s' is given twice", name)
                                             : convert(self, pair->value, name);
  free(name);
  return json_object_set_new(own, part, value) == 0;
}

static json_t *convert_mapping(converter *self, const yaml_node_t *node, const char *name) {
  json_t *own = json_object();
  json_t *merged = json_object();
  const yaml_node_pair_t *end = node->data.mapping.pairs.top;
  for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start; own && pair < end; pair++) {
    if (convert_pair(self, pair, name, own, merged)) continue;
    json_decref(own);
    own = NULL;
  }
  if (own) json_object_update_missing(own, merged);
  json_decref(merged);
  return own;
}

static json_t *convert(converter *self, int index, const char *name) {
  const yaml_node_t *node = yaml_document_get_node(&self->document, index);
  if (++self->values > MAX_VALUES || self->depth >= MAX_DEPTH) {
    return refuse(self, node, "too many values, or nested too deeply, with aliases expanded");
  }
  if (!matches((const char *)node->tag, "^tag:yaml.org,2002:(str|int|float|bool|null|seq|map)$")) {
    return refuse(self, node, "unknown tag '%s'", (const char *)node->tag);
  }
  if (node->type == YAML_SCALAR_NODE) return convert_scalar(self, node, name);
  self->depth++;
  json_t *value = node->type == YAML_SEQUENCE_NODE ? convert_sequence(self, node, name)
                                                   : convert_mapping(self, node, name);
  self->depth--;
  return value;
}

// The line of a byte, from 0.
static size_t line_at(const yaml_source *source, size_t offset) {
  size_t line = 0;
  for (size_t i = 0; i < MINIMUM(offset, source->size); i++) line += source->bytes[i] == '\n';
  return line;
}

static bool is_indented_with_tab(const yaml_source *source, size_t line) {
  for (size_t i = 0; i < source->size; i++) {
    char c = source->bytes[i];
    if (line > 0) {
      line -= c == '\n';
    } else if (c != ' ') {
      return c == '\t';
    }
  }
  return false;
}

static json_t *refuse_syntax(const converter *self, const yaml_parser_t *parser) {
  const char *problem = parser->problem ? parser->problem : "out of memory";
  size_t line = parser->problem_mark.line;
  if (parser->error == YAML_READER_ERROR) {
    line = line_at(self->source, parser->problem_offset);
    status_set(self->error, STATUS_INVALID, "not UTF-8 text (%s)", problem);
  } else if (is_indented_with_tab(self->source, line)) {
    status_set(self->error, STATUS_INVALID, "YAML is indented with spaces, not tabs");
  } else if (parser->context && self->source->path) {
    status_set(self->error, STATUS_INVALID, "%s (%s on line %zu)", problem, parser->context,
               parser->context_mark.line + 1);
  } else {
    status_set(self->error, STATUS_INVALID, "%s", problem);
  }
  return locate(self, line);
}

// Loads the next document. *value is NULL at the end of the stream.
static bool read_document(converter *self, yaml_parser_t *parser, json_t **value, size_t *line) {
  *value = NULL;
  if (!yaml_parser_load(parser, &self->document)) return refuse_syntax(self, parser);
  bool ended = !yaml_document_get_root_node(&self->document);
  *line = self->document.start_mark.line;
  if (!ended) *value = convert(self, 1, "");
  yaml_document_delete(&self->document);
  return ended || *value;
}

// Empty documents, such as a closing "---" makes, do not count.
static json_t *read_stream(converter *self, yaml_parser_t *parser) {
  json_t *result = json_null();
  json_t *value;
  size_t line;
  while (read_document(self, parser, &value, &line)) {
    if (!value) return result;
    if (json_is_null(result)) {
      result = value;
    } else if (!json_is_null(value)) {
      json_decref(value);
      status_set(self->error, STATUS_INVALID, "a second document begins; only one is allowed");
      locate(self, line);
      break;
    }
  }
  json_decref(result);
  return NULL;
}

json_t *yaml_read(const yaml_source *source, status *error) {
  if (source->size > MAX_BYTES) {
    status_set(error, STATUS_INVALID, "%s has %zu bytes, and settings may have at most %d",
               source->path ? source->path : "it", source->size, MAX_BYTES);
    return NULL;
  }
  converter self = {.source = source, .error = error};
  yaml_parser_t parser;
  if (!yaml_parser_initialize(&parser)) abort();
  yaml_parser_set_input_string(&parser, (const unsigned char *)(source->size ? source->bytes : ""),
                               source->size);
  json_t *result = read_stream(&self, &parser);
  yaml_parser_delete(&parser);
  return result;
}
