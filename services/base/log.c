#include "services/base/log.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/clock.h"
#include "services/base/memory.h"

enum { LINE_BYTES = 2048, MAX_CHARACTER_BYTES = 4 };

static char own_source[64] = "weighpoint";

bool log_is_json(void) {
  const char *format = getenv(LOG_VARIABLE);
  return format && !strcmp(format, "json");
}

void log_set_source(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(own_source, sizeof own_source, format, arguments);
  va_end(arguments);
}

// Terminals also obey U+0080 to U+009F, and some readers end a line at U+2028 and U+2029.
static size_t control_length(const unsigned char *c) {
  if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0) return 2;
  if (c[0] == 0xe2 && c[1] == 0x80 && (c[2] == 0xa8 || c[2] == 0xa9)) return 3;
  return *c < ' ' || *c == 0x7f;
}

char *log_escape(const char *text) {
  char *escaped = memory_new(char, 4 * strlen(text) + 1);
  char *end = escaped;
  for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
    size_t length = control_length(c);
    if (length) {
      c += length - 1;
      end += length == 3 ? sprintf(end, "\\u20%02x", *c & 0x3f) : sprintf(end, "\\x%02x", *c);
    } else {
      *end++ = (char)*c;
    }
  }
  return escaped;
}

// 0 if the text does not begin with a character.
static size_t character_length(const char *text) {
  if ((unsigned char)*text < 0x80) return 1;
  for (size_t length = 2; length <= strnlen(text, MAX_CHARACTER_BYTES); length++) {
    json_t *checked = json_stringn(text, length);
    bool is_whole = checked != NULL;
    json_decref(checked);
    if (is_whole) return length;
  }
  return 0;
}

char *log_repair(const char *text) {
  char *repaired = memory_new(char, 4 * strlen(text) + 1);
  for (char *end = repaired; *text;) {
    size_t length = character_length(text);
    end = length ? mempcpy(end, text, length) : end + sprintf(end, "\\x%02x", (unsigned char)*text);
    text += MAXIMUM(length, 1);
  }
  return repaired;
}

void log_record(log_level level, const char *source, const char *message) {
  static const char *const levels[] = {"info", "warning", "error"};
  char *who = log_repair(source);
  char *what = log_repair(message);
  json_t *record = json_pack("{ss ss ss ss}", "time", clock_now_text().text, "level", levels[level],
                             "source", who, "message", what);
  char *line = json_dumps(record, JSON_COMPACT | JSON_ENSURE_ASCII);
  size_t size = strlen(line);
  line[size++] = '\n';
  fwrite(line, 1, size, stderr);
  free(line);
  json_decref(record);
  free(what);
  free(who);
}

void log_at(log_level level, const char *format, ...) {
  char text[LINE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  if (log_is_json()) {
    log_record(level, own_source, text);
    return;
  }
  char *escaped = log_escape(text);
  fprintf(stderr, "%s%s: %s\n", isatty(STDERR_FILENO) ? "\r\033[K" : "", own_source, escaped);
  free(escaped);
}
