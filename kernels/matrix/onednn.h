// Matrix products by oneDNN, on the calling thread alone.
#ifndef KERNELS_MATRIX_ONEDNN_H
#define KERNELS_MATRIX_ONEDNN_H

#include "kernels/matrix/product.h"
#include "services/base/status.h"

// A stream, and the primitives for the shapes that it has seen. For one thread at a time.
typedef struct onednn onednn;

bool onednn_has_bf16(void);

onednn *onednn_create(status *error);

// Accepts NULL.
void onednn_destroy(onednn *self);

// `left` and `right` have one type.
bool onednn_multiply(onednn *self, const product *work, status *error);

#endif
