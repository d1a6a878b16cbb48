// One pass over paged arrays. It gives each an address, and the loop a feed, which is NULL if they
// are all resident.
#ifndef SERVICES_PARAMETER_PAGING_H
#define SERVICES_PARAMETER_PAGING_H

#include "services/parameter/paged.h"

// Starts as {0}, and is for one thread at a time.
typedef struct paging {
  feed feed;
  struct opened_array *opened;
  size_t count;
  struct piece_window **windows;  // of those that are stored
  size_t window_count;
  pool *readers;
  status *failure;  // of opening one, which the feed reports; or NULL
} paging;

// These give NULL for NULL. An array that is written may be read too, but by no other pass; and if
// it is stored and the pass fails, its content is unspecified.
const void *paging_read(paging *self, paged *array);
void *paging_write(paging *self, paged *array);

// For the arrays so far.
feed *paging_feed(paging *self);

// If `ok`, completes the writing. Returns whether all is well, and leaves the pass as it began.
bool paging_end(paging *self, bool ok, status *error);

#endif
