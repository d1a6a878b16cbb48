#include "services/cli/arguments.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "services/base/files.h"
#include "services/base/memory.h"

static const key *find_option(const key *table, const char *name, size_t length) {
  for (const key *entry = table; entry && entry->name; entry++) {
    if (strlen(entry->name) == length && !strncmp(entry->name, name, length)) return entry;
  }
  return NULL;
}

static bool has_section(const key *table, const char *name, size_t length) {
  for (const key *entry = table; entry && entry->name; entry++) {
    if (!strncmp(entry->name, name, length) && entry->name[length] == '.') return true;
  }
  return false;
}

// What does not parse stays text, so that keys_read can say what was expected.
static json_t *option_value(const key *entry, const char *text) {
  json_t *value = entry->type == KEY_TEXT ? NULL : json_loads(text, JSON_DECODE_ANY, NULL);
  return value ? value : json_string_nocheck(text);
}

// Takes --name, --name=VALUE or --name VALUE, and leaves *cursor at its last word.
static bool parse_option(const command *chosen, char ***cursor, json_t *options, status *error) {
  const char *word = **cursor;
  bool is_long = word[1] == '-';
  const char *name = word + 1 + is_long;
  size_t length = strcspn(name, "=");
  const key *entry = find_option(chosen->options, name, length);
  if (is_long && !entry && find_option(chosen->settings, name, length)) {
    return status_fail(error, STATUS_INVALID, "unknown option '%s'; a key is written as %.*s=VALUE",
                       word, (int)length, name);
  }
  // The usage shows how a key is written.
  if (!is_long || (!entry && has_section(chosen->settings, name, length))) {
    return status_fail(error, STATUS_INVALID, "unknown option '%s'; usage: weighpoint %s %s", word,
                       chosen->name, chosen->usage);
  }
  const char *text = name[length] ? name + length + 1 : NULL;
  json_t *value = json_true();  // for an unknown option too, which keys_read will refuse
  if (entry && (text || entry->type != KEY_FLAG)) {
    if (!text && (*cursor)[1] && strncmp((*cursor)[1], "--", 2) != 0) text = *++*cursor;
    if (!text || !*text) return status_fail(error, STATUS_INVALID, "%s needs a value", word);
    value = option_value(entry, text);
  }
  // The word after an unknown option is probably its value, and not a second mistake.
  if (!entry && !text && (*cursor)[1]) ++*cursor;
  return json_object_setn_new_nocheck(options, name, length, value) == 0;
}

bool arguments_parse(const command *chosen, char **words, arguments *result, status *error) {
  *result = (arguments){.options = json_object(), .all = words};
  for (char **cursor = words; *cursor; cursor++) {
    if (**cursor == '-') {
      if (!parse_option(chosen, &cursor, result->options, error)) return false;
    } else if (chosen->settings) {
      memory_append(result->words, result->word_count) = *cursor;
    } else {
      return status_fail(error, STATUS_INVALID, "unexpected '%s'; usage: weighpoint %s %s", *cursor,
                         chosen->name, chosen->usage);
    }
  }
  return true;
}

void arguments_clear(arguments *self) {
  json_decref(self->options);
  free((void *)self->words);
  *self = (arguments){0};
}

job_words arguments_job_words(const arguments *self) {
  const char *first = self->word_count ? self->words[0] : NULL;
  if (first && (!strchr(first, '=') || files_exist(first))) {
    return (job_words){first, self->words + 1, self->word_count - 1};
  }
  return (job_words){NULL, self->words, self->word_count};
}

bool arguments_read_size(const char *option, const char *text, size_t *bytes, status *error) {
  static const char units[] = "KMGT";
  char *end;
  double size = strtod(text, &end);
  bool is_number = end != text;
  const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
  if (unit) {
    size = ldexp(size, 10 * (int)(unit - units + 1));
    end += 1 + (end[1] == 'i');
  }
  if (!is_number || !(size >= 0 && size < 0x1p62) || (*end && strcasecmp(end, "B") != 0)) {
    return status_fail(error, STATUS_INVALID, "%s must be a size such as 8G or 512M, not '%s'",
                       option, text);
  }
  *bytes = (size_t)ceil(size);
  return true;
}
