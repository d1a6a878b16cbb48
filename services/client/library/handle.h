// A wp_component: what a client remembers of a component between calls.
#ifndef SERVICES_CLIENT_LIBRARY_HANDLE_H
#define SERVICES_CLIENT_LIBRARY_HANDLE_H

#include <pthread.h>

#include "services/base/layout.h"
#include "services/client/library/ledger.h"
#include "services/client/library/visit.h"

// A component's tensors. Calls under way may be using earlier ones, so the handle keeps them all.
typedef struct handle_tensors {
  layout layout;
  wp_tensor *list;
  struct handle_tensors *earlier;
} handle_tensors;

typedef struct handle_view {
  handle_tensors *tensors;
  uint64_t generation, version, pulled_version;
} handle_view;

// A push or step that was cut off.
typedef struct doubt {
  enum { DOUBT_NONE, DOUBT_OPEN, DOUBT_COUNTED } state;
  ledger_entry entry;
  uint64_t fingerprint;    // of its gradient
  uint64_t known_version;  // when it was sent
} doubt;

struct wp_component {
  wp_service *service;
  char *name;

  pthread_mutex_t lock;
  pthread_cond_t turn_ended;
  handle_view view;
  bool is_turn_taken;

  // Calls that write take turns, and these are for the one whose turn it is.
  PbDefinition *settings;  // without tensors
  wp_writer writer;
  uint64_t own_number;  // as an independent writer
  bool has_written;     // or tried to
  ledger ledger;
  doubt doubt;
};

// A handle on the component that `message` describes. `writer` may be NULL.
wp_component *handle_create(visit *now, const PbComponent *message, const PbDefinition *definition,
                            const wp_writer *writer);

handle_view handle_look(wp_component *self);

// Notes that a version exists, or with `is_pulled` that the caller has its weights.
void handle_see(wp_component *self, uint64_t generation, uint64_t version, bool is_pulled);

// visit_begin and visit_end for a call that takes a turn. The end is only for a begin that
// succeeds.
bool handle_begin_turn(wp_component *self, visit *now, wp_call *call);
bool handle_end_turn(wp_component *self, visit *now, bool ok);

// The rest need the turn.

uint64_t handle_contributor(const wp_component *self);

// Starts afresh in the generation that `message` describes. Its tensors are those of `definition`.
bool handle_join(wp_component *self, const PbComponent *message, const PbDefinition *definition,
                 status *error);

#endif
