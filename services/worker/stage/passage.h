// A micro-batch's way through one stage: in from a link, through the module, and out on a link.
#ifndef SERVICES_WORKER_STAGE_PASSAGE_H
#define SERVICES_WORKER_STAGE_PASSAGE_H

#include "services/worker/links/link.h"
#include "services/worker/module.h"
#include "services/worker/records/trace.h"
#include "services/worker/stage/trail.h"
#include "services/worker/stage/watchdog.h"

// A micro-batch between its forward and its backward.
typedef struct flight {
  module_pass pass;
  bool is_empty;  // it fills up an epoch's short last step, and only its label travels
  parcel_label label;
  parcel *input;
  parcel *d_input;  // between its backward and the reply
} flight;

typedef struct passage {
  module *module;
  links *links;
  bool is_first, is_last;
  trail *trail;  // holds parcels back until the device is done with them
  trace *trace;
  watchdog *watchdog;
  double span_edge;    // for the trail's tasks: when the latest pass began, or ended
  trace_mark weights;  // the version and `ahead` of the present action
} passage;

// Traces a wait that ends now, as far as the device had nothing to do.
void passage_note_wait(passage *self, double began, trace_mark mark);

// Not for the first stage: waits for the flight's input and label.
bool passage_receive(passage *self, flight *current, int64_t number, status *error);

// Sends the output on, with the flight's label, unless the pass is a repeat.
bool passage_forward(passage *self, flight *current, status *error);

// Waits for the output's gradient and sets *reply to its label, unless the stage is the last.
bool passage_backward(passage *self, flight *current, parcel_label *reply, status *error);

// Sends the input's gradient with that label, or with the last stage's own, and ends the flight.
void passage_reply(const passage *self, flight *current, parcel_label reply);

// Ends a flight that has no backward.
void passage_end(const passage *self, flight *current);

#endif
