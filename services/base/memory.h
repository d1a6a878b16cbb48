// Small allocations, released with free(). They abort when memory runs out, so anything whose
// size follows a model or a request's word comes from buffer.h, which reports it.
#ifndef SERVICES_BASE_MEMORY_H
#define SERVICES_BASE_MEMORY_H

#include <stddef.h>
#include <stdio.h>

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define MINIMUM(a, b) ((a) < (b) ? (a) : (b))
#define MAXIMUM(a, b) ((a) > (b) ? (a) : (b))

// `count` zeroed objects of a type.
#define memory_new(type, count) ((type *)memory_zeroed((count), sizeof(type)))

// Appends one element to a growing array: memory_append(items, count) = item.
#define memory_append(items, count)                                                              \
  (*((items) =                                                                                   \
         (__typeof__(items))memory_grow((void *)(items), (count), sizeof(__typeof__(*(items)))), \
     &(items)[(count)++]))

void *memory_zeroed(size_t count, size_t size) __attribute__((returns_nonnull));
void *memory_copy(const void *bytes, size_t size) __attribute__((returns_nonnull));
char *memory_string(const char *text) __attribute__((returns_nonnull));
char *memory_format(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

// Returns `items` with room for `count` elements, of which the new ones are not zeroed.
void *memory_resize(void *items, size_t count, size_t size) __attribute__((returns_nonnull));

// Returns `items`, which only this function has allocated, with room for count + 1 elements.
void *memory_grow(void *items, size_t count, size_t size) __attribute__((returns_nonnull));

// Bytes that are written through a stream. It does not move while it is open.
typedef struct memory_text {
  FILE *stream;
  char *bytes;
  size_t size;
} memory_text;

FILE *memory_text_open(memory_text *self) __attribute__((returns_nonnull));

// The bytes with a 0 behind them, for free(). `size` is valid from here on.
char *memory_text_close(memory_text *self) __attribute__((returns_nonnull));

#endif
