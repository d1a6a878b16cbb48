// Gradients for some of a component's tensors, and their sums.
#ifndef SERVICES_PARAMETER_GRADIENT_H
#define SERVICES_PARAMETER_GRADIENT_H

#include "services/parameter/definition.h"
#include "services/parameter/resources.h"

enum { GRADIENT_ABSENT = -1 };

typedef struct gradient {
  definition *definition;
  paged *content;
  int64_t *offsets;  // for each tensor: in elements of the content, or GRADIENT_ABSENT
  dtype type;
  bool is_borrowed;  // a client's memory, which holds still only while its call lasts
  bool is_sum;       // fp32, with a place for every tensor
} gradient;

// The type and the tensors that a message names. The caller frees chosen->runs.
bool gradient_select(const definition *shape, const PbGradient *description, dtype *type,
                     selection *chosen, status *error);

// Takes over a reference to `content`, in which the selected tensors lie end to end.
gradient *gradient_create(definition *shape, const selection *chosen, dtype type, paged *content);
void gradient_destroy(gradient *self);  // accepts NULL

// *total += term, where *total may be NULL or be replaced. The result is never borrowed.
// On failure *total keeps its value.
bool gradient_add(gradient **total, const gradient *term, resources *shared, status *error);

// Its tensors at their addresses in a pass. The caller frees `arrays`, which NULL leaves NULL.
update_tensors gradient_read(const gradient *self, paging *pass);

// 0 for NULL.
bool gradient_squared_norm(const gradient *self, const update_plan *plan, pool *threads,
                           double *total, status *error);

// A reference to an array that begins with its tensors, end to end and in the component's order.
paged *gradient_pack(const gradient *self, resources *shared, size_t *size, status *error);

#endif
