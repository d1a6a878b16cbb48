// An ordered set of named tensors that lie end to end, with no padding, in one flat array.
#ifndef SERVICES_BASE_LAYOUT_H
#define SERVICES_BASE_LAYOUT_H

#include <stddef.h>
#include <stdint.h>

#include "services/base/status.h"

enum { LAYOUT_MAX_RANK = 8, LAYOUT_MAX_NAME_BYTES = 512, LAYOUT_MAX_TENSORS = 1 << 20 };
#define LAYOUT_MAX_ELEMENTS ((int64_t)1 << 42)

typedef struct tensor_shape {
  int rank;
  int64_t sizes[LAYOUT_MAX_RANK];  // row-major
} tensor_shape;

typedef struct layout_tensor {
  char *name;
  tensor_shape shape;
  int64_t offset;  // in elements
  int64_t elements;
} layout_tensor;

// Starts as {0}.
typedef struct layout {
  layout_tensor *tensors;
  size_t count;
  int64_t elements;
  struct json_t *index;  // name -> position
} layout;

// Copies the name. Refuses a repeated or unusable name, and sizes past the limits.
bool layout_add(layout *self, const char *name, tensor_shape shape, status *error);

// Adds all of an object like {"w": [2, 3]}.
bool layout_add_shapes(layout *self, struct json_t *shapes, status *error);

// NULL if there is none of that name.
const layout_tensor *layout_find(const layout *self, const char *name);

// The same, and quicker if it is the one after `previous`, or the first where that is NULL.
const layout_tensor *layout_find_after(const layout *self, const layout_tensor *previous,
                                       const char *name);

void layout_clear(layout *self);

// Accepts 1 to LAYOUT_MAX_NAME_BYTES bytes of UTF-8. `kind` ("tensor") is for the message.
bool layout_check_name(const char *kind, const char *name, status *error);

bool shape_from_sizes(const int64_t *sizes, size_t rank, tensor_shape *shape, status *error);
bool shape_equal(const tensor_shape *a, const tensor_shape *b);

// "[2, 3]", for messages: printf("%s", shape_format(&shape).text).
typedef struct shape_text {
  char text[LAYOUT_MAX_RANK * 22 + 3];
} shape_text;
shape_text shape_format(const tensor_shape *shape);

#endif
