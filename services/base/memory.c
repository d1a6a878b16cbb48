#include "services/base/memory.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/log.h"

static void *checked(void *memory) {
  if (memory) return memory;
  static atomic_flag has_told = ATOMIC_FLAG_INIT;  // the log needs memory too
  if (!atomic_flag_test_and_set(&has_told)) log_at(LOG_ERROR, "out of memory");
  abort();
}

void *memory_zeroed(size_t count, size_t size) {
  return checked(calloc(MAXIMUM(count, 1), MAXIMUM(size, 1)));
}

void *memory_copy(const void *bytes, size_t size) {
  void *copy = checked(malloc(MAXIMUM(size, 1)));
  return size ? memcpy(copy, bytes, size) : copy;
}

char *memory_string(const char *text) { return checked(strdup(text)); }

char *memory_format(const char *format, ...) {
  char *text;
  va_list arguments;
  va_start(arguments, format);
  int length = vasprintf(&text, format, arguments);
  va_end(arguments);
  return checked(length < 0 ? NULL : text);
}

void *memory_resize(void *items, size_t count, size_t size) {
  return checked(reallocarray(items, MAXIMUM(count, 1), size));
}

// The capacity is at least the next power of two, so it need not be stored.
void *memory_grow(void *items, size_t count, size_t size) {
  return count & (count - 1) ? items : memory_resize(items, 2 * count, size);
}

FILE *memory_text_open(memory_text *self) {
  *self = (memory_text){0};
  return self->stream = checked(open_memstream(&self->bytes, &self->size));
}

char *memory_text_close(memory_text *self) {
  return checked(fclose(self->stream) ? NULL : self->bytes);
}
