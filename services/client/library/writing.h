// Makes a push or a step count exactly once, whatever becomes of the call. It needs the turn.
#ifndef SERVICES_CLIENT_LIBRARY_WRITING_H
#define SERVICES_CLIENT_LIBRARY_WRITING_H

#include "services/client/library/handle.h"
#include "services/client/library/payload.h"

// Its `data` is cleared also after a failure.
typedef struct writing {
  wp_component *handle;
  visit *now;
  handle_view view;
  ledger_entry entry;
  payload data;
  rpc_data bytes;
  PbGradient gradient;
  PbWriter writer;
} writing;

// Checks the gradient, which may be NULL, and numbers the request. If it repeats one that was cut
// off and counted, it gets that one's numbers.
bool writing_begin(writing *self, const wp_data *gradient, uint64_t step, bool is_step);

// Sends a message that holds `writer` and `gradient`, and keeps the books.
bool writing_send(writing *self, client_request request, void *response);

// Numbers a request that changes nothing.
bool writing_peek(writing *self);

#endif
