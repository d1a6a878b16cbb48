#include "kernels/matrix/multiplier.h"

#include "kernels/matrix/multiply.h"
#include "kernels/matrix/onednn.h"
#include "services/base/memory.h"

// Below this, preparing the operands for pairing takes longer than it saves.
enum { MIN_PAIRED_SIDE = 128 };

bool matrix_has_bf16(isa set) { return set == ISA_AVX512 && onednn_has_bf16(); }

matrix_engine matrix_fastest_engine(isa set, dtype operands) {
  if (operands == DTYPE_BF16 && matrix_has_bf16(set)) return ENGINE_ONEDNN;
  bool spare_adders = set == ISA_AVX2 && __builtin_cpu_is("amdfam19h");
  return spare_adders ? ENGINE_PAIRED : ENGINE_TILES;
}

void multiplier_release(multiplier *self) {
  onednn_destroy(self->onednn);
  buffer_release(self->scratch);
}

bool multiplier_pairs(const multiplier *self, const product *whole) {
  return self->engine == ENGINE_PAIRED &&
         MINIMUM(whole->rows, MINIMUM(whole->columns, whole->depth)) >= MIN_PAIRED_SIDE;
}

bool multiplier_run(multiplier *self, const product *work, status *error) {
#define VARIANT(suffix) matrix_multiply_##suffix,
  static multiply_function *const variants[ISA_COUNT] = {ISA_LIST(VARIANT)};
#undef VARIANT
  if (!work->rows || !work->columns) return true;
  if (self->engine != ENGINE_ONEDNN) return variants[self->set](work, &self->scratch, error);
  if (!self->onednn) self->onednn = onednn_create(error);
  return self->onednn && onednn_multiply(self->onednn, work, error);
}
