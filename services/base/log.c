#include "services/base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

enum { LINE_BYTES = 2048 };

static char source[64] = "weighpoint";

void log_set_source(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(source, sizeof source, format, arguments);
  va_end(arguments);
}

void log_line(const char *format, ...) {
  char text[LINE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);

  char escaped[4 * LINE_BYTES];
  size_t length = 0;
  for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
    if (*c < ' ' || *c == 0x7f) {
      length += (size_t)snprintf(escaped + length, sizeof escaped - length, "\\x%02x", *c);
    } else {
      escaped[length++] = (char)*c;
    }
  }
  escaped[length] = '\0';
  fprintf(stderr, "%s%s: %s\n", isatty(STDERR_FILENO) ? "\r\033[K" : "", source, escaped);
}
