// The tensors that a served module takes or gives. On the wire a request's lie end to end. For the
// module a batch's are a bundle: 64 bytes that begin with the number of rows as an int64_t, and
// then each tensor [rows, ...] at the next multiple of 64 bytes.
#ifndef SERVICES_WORKER_SERVING_BUNDLE_H
#define SERVICES_WORKER_SERVING_BUNDLE_H

#include <jansson.h>

#include "proto/modules.pb-c.h"
#include "services/base/buffer.h"
#include "services/base/layout.h"

enum { BUNDLE_MAX_TENSORS = 16 };

typedef struct bundle_tensor {
  char name[64];
  PbSchema__Type type;
  tensor_shape shape;  // of one row
  size_t row_bytes;
} bundle_tensor;

typedef struct bundle_form {
  bundle_tensor tensors[BUNDLE_MAX_TENSORS];
  size_t count;
  size_t row_bytes;
  bool is_gradient;
} bundle_form;

void bundle_form_add(bundle_form *self, const char *name, PbSchema__Type type, tensor_shape shape);

// From a list such as [{"name": "x", "type": "FP32", "shape": [1024]}].
bool bundle_form_read(bundle_form *self, const json_t *list, status *error);

// Those of its tensors that have gradients.
bundle_form bundle_form_gradients(const bundle_form *self);

// Names the first tensor in a request's bytes that has a NaN, a bool that is neither 0 nor 1, or
// unless that is allowed, an infinity.
bool bundle_form_check(const bundle_form *self, const void *bytes, int64_t rows,
                       bool allows_infinity, status *error);

size_t bundle_size(const bundle_form *form, int64_t rows);

// One whose tensors have unspecified content.
buffer *bundle_create(const bundle_form *form, int64_t rows, status *error);

static inline int64_t bundle_rows(const void *bundle) { return *(const int64_t *)bundle; }

// The address of one row of a tensor.
void *bundle_at(const bundle_form *form, const void *bundle, size_t tensor, int64_t row);

typedef struct bundle_span {
  int64_t first, rows;
} bundle_span;

// Between some of a bundle's rows and a request's bytes.
void bundle_put(const bundle_form *form, void *bundle, bundle_span span, const void *bytes);
buffer *bundle_take(const bundle_form *form, const void *bundle, bundle_span span, status *error);

#endif
