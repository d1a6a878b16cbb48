// One pass's sight of a stored array: addresses for all of it, and memory behind the few pieces
// that are in use. Touching any other is a segmentation fault.
#ifndef SERVICES_PARAMETER_WINDOW_H
#define SERVICES_PARAMETER_WINDOW_H

#include "services/parameter/paged.h"

typedef struct piece_window piece_window;

// All that a window which `writes` brings goes to the store afterwards, on a thread of its own.
// It keeps no reference to the array.
piece_window *window_open(paged *array, bool writes, status *error);
char *window_address(const piece_window *self);

// As a feed's.
void window_want(piece_window *self, const void *start, size_t size);

// Gives the wanted pieces memory, and lets others go.
bool window_advance(piece_window *self, status *error);

// After that, this many pieces are to be read, which several threads may do.
size_t window_missing(const piece_window *self);
bool window_read(const piece_window *self, size_t index, status *error);

// If `ok`, stores the rest of what was written. Returns whether all is well.
bool window_close(piece_window *self, bool ok, status *error);

#endif
