#include "services/report/figures.h"

#include <math.h>
#include <stdlib.h>

#include "services/base/memory.h"

enum { MOST_DEPTH = 16, NOT_WANTED = -2 };

// These return where they have stopped, or NULL if the text is wrong.

static const char *skip_space(const char *text) {
  while (*text == ' ' || *text == '\t' || *text == '\r' || *text == '\n') text++;
  return text;
}

static const char *skip_string(const char *text) {
  if (*text != '"') return NULL;
  for (text++; *text != '"'; text++) {
    text += *text == '\\';
    if (!*text) return NULL;
  }
  return text + 1;
}

static void add(figures *self, figure found) {
  if (self->count == self->room) memory_append(self->items, self->room) = found;
  self->items[self->count++] = found;
}

// Python writes NaN and Infinity, which are numbers here too.
static const char *scan_word(figures *self, const char *text, figure place) {
  size_t length = strspn(text, "0123456789+-.EINaefilnrstuy");
  place.value = text;
  if (length && place.name && place.stage != NOT_WANTED && *text != 't' && *text != 'f')
    add(self, place);
  return length ? text + length : NULL;
}

static const char *scan_name(const char *text, figure *member) {
  const char *end = skip_string(text);
  if (!end) return NULL;
  member->name = text + 1;
  member->name_length = (size_t)(end - text - 2);
  end = skip_space(end);
  return *end == ':' ? skip_space(end + 1) : NULL;
}

// `place` is the member whose value this is. The line itself and a list's items have no name.
static const char *scan_value(figures *self, const char *text, figure place, int depth) {
  if (*text == '"') return skip_string(text);
  if (*text != '{' && *text != '[') return scan_word(self, text, place);
  if (depth == MOST_DEPTH) return NULL;
  bool is_object = *text == '{';
  bool is_stages = !is_object && depth == 1 && figure_is(&place, "stages");
  char closer = is_object ? '}' : ']';
  figure inner = {.stage = is_object && !place.name ? place.stage : NOT_WANTED};
  text = skip_space(text + 1);
  for (int index = 0; *text != closer; index++) {
    if (index && *text != ',') return NULL;
    if (index) text = skip_space(text + 1);
    if (is_stages) inner.stage = index;
    if (is_object) text = scan_name(text, &inner);
    if (text) text = scan_value(self, text, inner, depth + 1);
    if (!text) return NULL;
    text = skip_space(text);
  }
  return text + 1;
}

bool figures_scan(figures *self, const char *text) {
  self->count = 0;
  const char *end = *text == '{' ? scan_value(self, text, (figure){.stage = -1}, 0) : NULL;
  return end && !*skip_space(end);
}

double figure_value(const figure *self) {
  char *end;
  double value = strtod(self->value, &end);
  return end == self->value ? NAN : value;
}
