// A request for weights, in a pull or with a step.
#ifndef SERVICES_CLIENT_LIBRARY_WEIGHTS_H
#define SERVICES_CLIENT_LIBRARY_WEIGHTS_H

#include "services/client/library/handle.h"
#include "services/client/library/payload.h"

// Starts as {0}. Its `room` is cleared also after a failure.
typedef struct weights_order {
  payload room;
  PbView view;
  PbWeightsRequest message;
} weights_order;

bool weights_prepare(weights_order *self, const wp_weights *wanted, const handle_view *view,
                     visit *now);

#endif
