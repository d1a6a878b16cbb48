// A component's tensors and settings, checked. It never changes, and is shared by reference.
#ifndef SERVICES_PARAMETER_DEFINITION_H
#define SERVICES_PARAMETER_DEFINITION_H

#include <stdatomic.h>

#include "kernels/update/update.h"
#include "proto/parameters.pb-c.h"

enum { DEFINITION_MAX_PARTS = 4096 };  // of a job

typedef struct definition {
  atomic_int references;
  PbDefinition *message;
  layout tensors;
  update_plan *plan;
} definition;

definition *definition_create(const PbDefinition *message, status *error);

// The same with other optimizer options, which must keep the moments as they are.
definition *definition_with_optimizer(const definition *self, const char *optimizer, status *error);

definition *definition_retain(definition *self);
void definition_release(definition *self);  // accepts NULL

static inline bool definition_is_durable(const definition *self) {
  return self->message->durability == PB_DURABILITY__DURABILITY_STEP;
}

// The tensors [first, end) of a definition.
typedef struct tensor_run {
  size_t first, end;
} tensor_run;

// Some of a definition's tensors, in an order that a request chose.
typedef struct selection {
  tensor_run *runs;  // none is empty, and none continues the one before it
  size_t run_count;
  int64_t elements;
  bool is_whole;  // all of them, in the definition's order
} selection;

// No names select all. Refuses an unknown or repeated name. The caller frees result->runs.
bool definition_select(const definition *self, char *const *names, size_t count, selection *result,
                       status *error);

// Fails for a prediction that the component cannot make.
bool definition_check_view(const definition *self, const update_output *view, status *error);

bool dtype_from_message(PbDtype message, dtype *type, status *error);

// Fills all but `data`, so that views which give the same weights are equal. NULL is the default.
bool view_from_message(const PbView *message, update_output *view, status *error);
PbView view_to_message(const update_output *view);
bool view_equal(const update_output *a, const update_output *b);

#endif
