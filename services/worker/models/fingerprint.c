// model_fingerprint
#include <xxhash.h>

#include "services/base/memory.h"
#include "services/worker/models/block.h"
#include "services/worker/models/weights.h"

enum { SAMPLE_BYTES = 4096 };

static void list_saved(const model_config *config, layout *tensors) {
  for (int64_t index = 0; index < block_count(config); index++) {
    block_tensors found;
    block_describe(config, index, &found);
    for (const block_tensor *each = found.tensors; each < found.tensors + found.count; each++) {
      if (each->role < ROLE_A) block_add_tensor(tensors, each);
    }
  }
}

bool model_fingerprint(const model_config *config, uint64_t *fingerprint, status *error) {
  layout all = {0};
  list_saved(config, &all);
  first_weights source;
  bool ok = weights_open(&source, config, error);
  *fingerprint = 0;
  for (size_t i = 0; ok && i < all.count; i++) {
    const char *bytes = weights_get(&source, &all.tensors[i], error);
    size_t size =
        (size_t)all.tensors[i].elements * dtype_size(weights_type(&source, &all.tensors[i]));
    size_t sample = MINIMUM(size, SAMPLE_BYTES);
    ok = bytes != NULL;
    for (size_t end = 0; ok && end < 2; end++) {
      *fingerprint = XXH3_64bits_withSeed(bytes + end * (size - sample), sample, *fingerprint);
    }
  }
  weights_close(&source);
  layout_clear(&all);
  return ok;
}
