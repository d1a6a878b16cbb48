// Matrix products on the calling thread, by one of three engines.
#ifndef KERNELS_MATRIX_MULTIPLIER_H
#define KERNELS_MATRIX_MULTIPLIER_H

#include "kernels/matrix/product.h"
#include "kernels/vector/isa.h"
#include "services/base/buffer.h"

typedef enum matrix_engine {
  ENGINE_TILES,   // vector code in fp32
  ENGINE_PAIRED,  // the same, trading a third of a large product's multiplications for additions
  ENGINE_ONEDNN,  // takes bf16 only where matrix_has_bf16()
} matrix_engine;

// Whether this processor, held to `set`, multiplies bf16 matrices faster than fp32 ones.
bool matrix_has_bf16(isa set);

// oneDNN for bf16 where matrix_has_bf16(), else paired tiles on AVX2 processors that add beside
// their multipliers (Zen 3), else tiles.
matrix_engine matrix_fastest_engine(isa set, dtype operands);

// For one thread at a time. It starts as {engine, set}, and takes memory as it needs it.
typedef struct multiplier {
  matrix_engine engine;
  isa set;
  struct onednn *onednn;
  buffer *scratch;
} multiplier;

void multiplier_release(multiplier *self);

// The value for `paired`, in the whole product and in all of its blocks.
bool multiplier_pairs(const multiplier *self, const product *whole);

bool multiplier_run(multiplier *self, const product *work, status *error);

#endif
