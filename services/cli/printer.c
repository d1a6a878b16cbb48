#include "services/cli/printer.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>
#include <wctype.h>

#include "services/base/memory.h"

#define REPLACEMENT "\xef\xbf\xbd"
#define INCOMPLETE ((size_t)-2)

enum { LAST_CHARACTER = 0x10ffff };

bool printer_add(void *context, const char *bytes, size_t size, status *error) {
  printer *self = context;
  if (!size) return true;
  if (!self->size) setlocale(LC_CTYPE, "C.UTF-8");
  for (size_t i = 0; i < size; i++) memory_append(self->bytes, self->size) = bytes[i];
  for (size_t length; self->printed < self->size; self->printed += length) {
    const char *next = self->bytes + self->printed;
    wchar_t character;
    length = mbrtowc(&character, next, self->size - self->printed, &(mbstate_t){0});
    if (length == INCOMPLETE) break;
    bool decoded = length >= 1 && length < INCOMPLETE && character <= LAST_CHARACTER;
    if (!decoded) length = 1;
    if (decoded && (!iswcntrl((wint_t)character) || character == '\n' || character == '\t')) {
      fwrite(next, 1, length, stdout);
    } else if (*next != '\r') {
      fputs(REPLACEMENT, stdout);
    }
  }
  return fflush(stdout) == 0 || status_fail_errno(error, "cannot write the text");
}

void printer_finish(printer *self) {
  puts(self->printed < self->size ? REPLACEMENT : "");
  fflush(stdout);
  free(self->bytes);
  *self = (printer){0};
}
