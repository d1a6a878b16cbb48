// The numbers in a line of metrics.jsonl or statistics.jsonl. Nothing is copied, and a number is
// converted only if it is asked for: building each line's tree would take ten times as long.
#ifndef SERVICES_REPORT_FIGURES_H
#define SERVICES_REPORT_FIGURES_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

// It points into the line.
typedef struct figure {
  const char *name;  // as JSON spells it, without the quotes
  size_t name_length;
  int stage;  // its object's place in "stages", or -1 at the top
  const char *value;
} figure;

// Starts as {0}, and serves for one line after another. The caller frees `items`.
typedef struct figures {
  figure *items;
  size_t count, room;
} figures;

// False unless `text` is one whole object. Members that are neither numbers nor null are left out.
bool figures_scan(figures *self, const char *text);

// NAN for null.
double figure_value(const figure *self);

static inline bool figure_is(const figure *self, const char *name) {
  return self->name_length == strlen(name) && !memcmp(self->name, name, self->name_length);
}

#endif
