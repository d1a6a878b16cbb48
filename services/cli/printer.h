// A model's text on standard output, as it comes. A model can write any bytes, a terminal's
// commands among them: what is not UTF-8, and control characters but tabs and new lines, become
// U+FFFD.
#ifndef SERVICES_CLI_PRINTER_H
#define SERVICES_CLI_PRINTER_H

#include <stddef.h>

#include "services/base/status.h"

// Starts as {0}.
typedef struct printer {
  char *bytes;  // all that it was given
  size_t size, printed;
} printer;

// A generator_sink. The start of a character waits for its rest.
bool printer_add(void *self, const char *bytes, size_t size, status *error);

// Ends the line, and frees the bytes.
void printer_finish(printer *self);

#endif
