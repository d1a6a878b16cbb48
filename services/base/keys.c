#include "services/base/keys.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"

enum { NAME_BYTES = 128 };
enum { MAX_JSON_BYTES = 16 << 20, MAX_JSON_VALUES = 1 << 20, MAX_JSON_DEPTH = 32 };

typedef struct reader {
  const key *table;
  const char *prefix;
  status *error;
} reader;

json_t *keys_lookup(const json_t *object, const char *name) {
  size_t length = strcspn(name, ".");
  json_t *value = json_object_getn(object, name, length);
  if (name[length]) return keys_lookup(value, name + length + 1);
  return json_is_null(value) ? NULL : value;
}

// Before parsing, which takes up to a hundred times the text's size.
static bool is_within_limits(const char *text) {
  if (strlen(text) > MAX_JSON_BYTES) return false;
  int depth = 0;
  int values = 0;
  bool in_string = false;
  for (const char *c = text; *c; c++) {
    if (*c == '"') in_string = !in_string;
    if (*c == '\\' && c[1]) c++;
    if (in_string) continue;
    bool opens = *c == '[' || *c == '{';
    depth += opens - (*c == ']' || *c == '}');
    values += opens || *c == ',';
    if (depth > MAX_JSON_DEPTH || values > MAX_JSON_VALUES) return false;
  }
  return true;
}

json_t *keys_parse(const char *text, const char *what, status *error) {
  if (!is_within_limits(text)) {
    status_set(error, STATUS_EXHAUSTED, "%s may have %d bytes and %d values, nested %d deep", what,
               MAX_JSON_BYTES, MAX_JSON_VALUES, MAX_JSON_DEPTH);
    return NULL;
  }
  json_error_t cause;
  json_t *object = json_loads(*text ? text : "{}", JSON_REJECT_DUPLICATES, &cause);
  if (json_is_object(object)) return object;
  status_set(error, STATUS_INVALID, "%s is not a JSON object%s%s", what, object ? "" : ": ",
             object ? "" : cause.text);
  json_decref(object);
  return NULL;
}

// Levenshtein's distance; `a` is shorter than NAME_BYTES.
static size_t edit_distance(const char *a, const char *b) {
  size_t length = strlen(a);
  size_t row[NAME_BYTES];
  for (size_t i = 0; i <= length; i++) row[i] = i;
  for (; *b; b++) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i <= length; i++) {
      size_t replace = diagonal + (a[i - 1] != *b);
      diagonal = row[i];
      row[i] = MINIMUM(replace, MINIMUM(row[i], row[i - 1]) + 1);
    }
  }
  return row[length];
}

static const char *last_part(const char *name) {
  const char *dot = strrchr(name, '.');
  return dot ? dot + 1 : name;
}

// The least distance from `name` to a key, to its last part, or to its section.
static size_t distance_to_key(const char *name, const char *known, size_t *shown) {
  char section[NAME_BYTES];
  snprintf(section, sizeof section, "%.*s", (int)strcspn(known, "."), known);
  size_t to_key =
      MINIMUM(edit_distance(name, known), edit_distance(last_part(name), last_part(known)) + 1);
  size_t to_section = edit_distance(name, section);
  *shown = strlen(to_section < to_key ? section : known);
  return MINIMUM(to_key, to_section);
}

static bool refuse_unknown(const reader *self, const char *name) {
  const char *nearest = NULL;
  size_t nearest_length = 0;
  size_t least = MAXIMUM(strlen(name) / 3, 2) + 1;
  char known[STATUS_MESSAGE_BYTES / 2] = "";
  for (const key *entry = self->table; entry->name; entry++) {
    size_t shown;
    size_t distance = distance_to_key(name, entry->name, &shown);
    if (distance < least) {
      least = distance;
      nearest = entry->name;
      nearest_length = shown;
    }
    size_t used = strlen(known);
    snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", entry->name);
  }
  if (nearest) {
    return status_fail(self->error, STATUS_INVALID, "unknown key '%s%s'; did you mean '%s%.*s'?",
                       self->prefix, name, self->prefix, (int)nearest_length, nearest);
  }
  return status_fail(self->error, STATUS_INVALID, "unknown key '%s%s'; the keys are %s",
                     self->prefix, name, known);
}

static bool refuse_value(const reader *self, const char *name, const json_t *value,
                         const char *expected, const char *range) {
  char *shown = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
  status_set(self->error, STATUS_INVALID, "%s%s must be %s%s%s, not %.100s", self->prefix, name,
             expected, range ? " in " : "", range ? range : "", shown ? shown : "that");
  free(shown);
  return false;
}

// '\0' if the table has this name, '.' if it has keys below it, else -1.
static int classify(const key *table, const char *name) {
  size_t length = strlen(name);
  for (const key *entry = table; entry->name; entry++) {
    if (strncmp(entry->name, name, length) != 0) continue;
    if (entry->name[length] == '\0' || entry->name[length] == '.') return entry->name[length];
  }
  return -1;
}

static bool check_names(const reader *self, const json_t *object, const char *section) {
  const char *part;
  json_t *value;
  json_object_foreach((json_t *)object, part, value) {
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s%s%s", section, *section ? "." : "", part);
    int kind = classify(self->table, name);
    if (kind < 0) return refuse_unknown(self, name);
    if (strchr(part, '.')) {
      return status_fail(self->error, STATUS_INVALID, "write '%s%s' as nested keys, without a dot",
                         self->prefix, name);
    }
    if (kind != '.' || json_is_null(value)) continue;
    if (!json_is_object(value)) return refuse_value(self, name, value, "a mapping of keys", NULL);
    if (!check_names(self, value, name)) return false;
  }
  return true;
}

static bool is_number_in(const json_t *value, const char *range) {
  if (!json_is_number(value)) return false;
  if (!range) return true;
  char *end;
  double low = strtod(range + 1, &end);
  double high = strtod(end + 1, &end);
  double x = json_number_value(value);
  return (*range == '[' ? x >= low : x > low) && (*end == ']' ? x <= high : x < high);
}

static bool read_integer(const reader *self, const key *entry, const json_t *value,
                         int64_t *field) {
  double x = json_number_value(value);
  bool whole = json_is_integer(value) || (x == floor(x) && fabs(x) <= 0x1p53);
  if (!whole || !is_number_in(value, entry->range)) {
    return refuse_value(self, entry->name, value, "a whole number", entry->range);
  }
  *field = json_is_integer(value) ? json_integer_value(value) : (int64_t)x;
  return true;
}

static bool read_pair(const reader *self, const key *entry, const json_t *value, double *field) {
  for (size_t i = 0; i < 2; i++) {
    const json_t *element = json_array_get(value, i);
    if (json_array_size(value) == 2 && json_is_null(element)) continue;
    if (json_array_size(value) != 2 || !is_number_in(element, entry->range)) {
      return refuse_value(self, entry->name, value, "two numbers", entry->range);
    }
    field[i] = json_number_value(element);
  }
  return true;
}

static int find_choice(const key *entry, const char *text) {
  for (int i = 0; text && entry->choices[i]; i++) {
    if (!strcmp(entry->choices[i], text)) return i;
  }
  return -1;
}

static bool read_choice(const reader *self, const key *entry, const json_t *value, int *field) {
  *field = find_choice(entry, json_string_value(value));
  if (*field >= 0) return true;
  char expected[STATUS_MESSAGE_BYTES / 2] = "one of";
  for (int i = 0; entry->choices[i]; i++) {
    size_t used = strlen(expected);
    snprintf(expected + used, sizeof expected - used, "%s %s", i ? "," : "", entry->choices[i]);
  }
  return refuse_value(self, entry->name, value, expected, NULL);
}

static bool read_value(const reader *self, const key *entry, json_t *value, void *field) {
  switch (entry->type) {
    case KEY_INTEGER:
      return read_integer(self, entry, value, field);
    case KEY_NUMBER:
      *(double *)field = json_number_value(value);
      return is_number_in(value, entry->range) ||
             refuse_value(self, entry->name, value, "a number", entry->range);
    case KEY_PAIR:
      return read_pair(self, entry, value, field);
    case KEY_FLAG:
      *(bool *)field = json_is_true(value);
      return json_is_boolean(value) ||
             refuse_value(self, entry->name, value, "true or false", NULL);
    case KEY_TEXT:
      *(const char **)field = json_string_value(value);
      return json_is_string(value) || refuse_value(self, entry->name, value, "text", NULL);
    case KEY_CHOICE:
      return read_choice(self, entry, value, field);
    case KEY_TREE:
      *(json_t **)field = value;
      return true;
  }
  abort();
}

static void write_fallback(const key *entry, void *field) {
  json_t *value = json_loads(entry->fallback ? entry->fallback : "null", JSON_DECODE_ANY, NULL);
  switch (entry->type) {
    case KEY_INTEGER:
      *(int64_t *)field = json_is_integer(value) ? json_integer_value(value) : -1;
      break;
    case KEY_NUMBER:
      *(double *)field = json_is_number(value) ? json_number_value(value) : NAN;
      break;
    case KEY_PAIR:
      for (size_t i = 0; i < 2; i++) {
        const json_t *element = json_array_get(value, i);
        ((double *)field)[i] = json_is_number(element) ? json_number_value(element) : NAN;
      }
      break;
    case KEY_FLAG:
      *(bool *)field = json_is_true(value);
      break;
    case KEY_TEXT:
      *(const char **)field = entry->fallback;
      break;
    case KEY_CHOICE:
      *(int *)field = find_choice(entry, entry->fallback);
      break;
    case KEY_TREE:
      *(json_t **)field = NULL;
      break;
  }
  json_decref(value);
}

bool keys_read(const key *table, const json_t *object, const char *prefix, void *target,
               status *error) {
  reader self = {.table = table, .prefix = prefix, .error = error};
  if (object && !json_is_null(object) && !json_is_object(object)) {
    size_t length = strlen(prefix);
    return status_fail(error, STATUS_INVALID, "%.*s must be a mapping of keys",
                       length ? (int)length - 1 : NAME_BYTES, length ? prefix : "the top level");
  }
  if (!check_names(&self, object, "")) return false;
  for (const key *entry = table; entry->name; entry++) {
    void *field = (char *)target + entry->offset;
    json_t *value = keys_lookup(object, entry->name);
    write_fallback(entry, field);
    if (value && !read_value(&self, entry, value, field)) return false;
  }
  return true;
}

bool keys_read_known(const key *table, const json_t *file, void *target, status *error) {
  json_t *known = json_object();
  for (const key *entry = table; entry->name; entry++) {
    json_t *value = keys_lookup(file, entry->name);
    if (value) json_object_set(known, entry->name, value);
  }
  bool ok = keys_read(table, known, "", target, error);
  json_decref(known);
  return ok;
}
