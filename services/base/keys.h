// Settings described by a table, read from a JSON object into a struct. Jobs, optimizers and
// schedules all use it, so they share their checks and their messages.
#ifndef SERVICES_BASE_KEYS_H
#define SERVICES_BASE_KEYS_H

#include <jansson.h>
#include <stddef.h>
#include <stdint.h>

#include "services/base/status.h"

// With the type of the struct's field, and its value when the key has no value and no fallback.
typedef enum key_type {
  KEY_INTEGER,  // int64_t; -1. Accepts a whole real such as 1e4.
  KEY_NUMBER,   // double; NAN
  KEY_PAIR,     // double[2]; NANs. Either element may be null, which keeps the fallback's.
  KEY_FLAG,     // bool; false
  KEY_TEXT,     // const char *, which points into the JSON value or at the fallback; NULL
  KEY_CHOICE,   // int or an enum: the position in `choices`; -1
  KEY_TREE,     // json_t *, borrowed and unchecked; NULL. It has no fallback.
} key_type;

// Tables end with a key whose name is NULL.
typedef struct key {
  const char *name;  // dots name nested objects: "pipeline.stages"
  key_type type;
  size_t offset;
  const char *fallback;        // the default as JSON; for text and choices, the text itself
  const char *range;           // for numbers, an interval: "[0, 1)", "(0, inf)"; NULL for any
  const char *const *choices;  // ends with NULL
  const char *help;
} key;

// Fills every field of `target` that the table names. `object` may be NULL, and null stands for an
// absent value. An unknown key is refused with the nearest known one. Messages put `prefix`
// ("optimizer.") before names.
bool keys_read(const key *table, const json_t *object, const char *prefix, void *target,
               status *error);

// The same for another program's file, whose other keys are ignored.
bool keys_read_known(const key *table, const json_t *file, void *target, status *error);

// The value at a dotted name, or NULL.
json_t *keys_lookup(const json_t *object, const char *name);

// Parses a JSON object, refusing repeated keys; empty text is {}. `what` is for the message.
json_t *keys_parse(const char *text, const char *what, status *error);

#endif
