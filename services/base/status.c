#include "services/base/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// Writes the formatted text, then ": CAUSE" if there is one. Arguments may point into `error`.
static void compose(status *error, const char *cause, const char *format, va_list arguments) {
  char text[STATUS_MESSAGE_BYTES];
  vsnprintf(text, sizeof text, format, arguments);
  size_t length = strlen(text);
  if (*cause) snprintf(text + length, sizeof text - length, ": %s", cause);
  memcpy(error->message, text, strlen(text) + 1);
}

void status_set(status *error, status_code code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  compose(error, "", format, arguments);
  va_end(arguments);
  error->code = code;
}

static status_code code_of_errno(int number) {
  switch (number) {
    case ENOENT:
      return STATUS_NOT_FOUND;
    case EEXIST:
    case EADDRINUSE:
      return STATUS_EXISTS;
    case ENOMEM:
    case ENOSPC:
    case EDQUOT:
    case EMFILE:
      return STATUS_EXHAUSTED;
    case EACCES:
    case EISDIR:
    case ENOTDIR:
      return STATUS_INVALID;
    default:
      return STATUS_INTERNAL;
  }
}

void status_set_errno(status *error, const char *format, ...) {
  int number = errno;
  char cause[128];
  va_list arguments;
  va_start(arguments, format);
  compose(error, strerror_r(number, cause, sizeof cause), format, arguments);
  va_end(arguments);
  error->code = code_of_errno(number);
}

void status_add_context(status *error, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  compose(error, error->message, format, arguments);
  va_end(arguments);
}
