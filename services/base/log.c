#include "services/base/log.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/memory.h"

enum { LINE_BYTES = 2048 };

static char source[64] = "weighpoint";

void log_set_source(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(source, sizeof source, format, arguments);
  va_end(arguments);
}

// Terminals also obey U+0080 to U+009F, which are 0xc2 and one of these.
static bool ends_wide_control(unsigned char byte) { return byte >= 0x80 && byte < 0xa0; }

char *log_escape(const char *text) {
  char *escaped = memory_new(char, 4 * strlen(text) + 1);
  char *end = escaped;
  for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
    bool is_wide = *c == 0xc2 && ends_wide_control(c[1]);
    if (is_wide || *c < ' ' || *c == 0x7f) {
      c += is_wide;
      end += sprintf(end, "\\x%02x", *c);
    } else {
      *end++ = (char)*c;
    }
  }
  return escaped;
}

void log_line(const char *format, ...) {
  char text[LINE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);

  char *escaped = log_escape(text);
  fprintf(stderr, "%s%s: %s\n", isatty(STDERR_FILENO) ? "\r\033[K" : "", source, escaped);
  free(escaped);
}
