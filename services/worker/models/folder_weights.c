#include "services/worker/models/folder_weights.h"

#include <stdlib.h>

#include "kernels/matrix/multiplier.h"
#include "kernels/update/arrays.h"
#include "services/base/memory.h"
#include "services/worker/models/block.h"
#include "services/worker/models/weights.h"

#define DEFAULT_SHARD_BYTES ((uint64_t)5 * 1000 * 1000 * 1000)

// A tensor of the file, and where in the model it is from.
typedef struct origin {
  int64_t block;
  model_part part;
  bool trained, merged;
} origin;

typedef struct writer {
  const folder_content *content;
  first_weights first;
  layout tensors;
  origin *origins;
  dtype *types;
  const layout *held;  // the component in `values`, or NULL
  buffer *values, *sum, *converted;
} writer;

static bool has_adapter(const block_tensors *found, const block_tensor *tensor) {
  for (const block_tensor *each = found->tensors; each < found->tensors + found->count; each++) {
    if (each->part == tensor->part && each->role == ROLE_A) return tensor->role == ROLE_WEIGHT;
  }
  return false;
}

// Those of one size, so that the wider ones can come first and all are aligned.
static void list_tensors(writer *self, size_t element_bytes) {
  const model_config *config = self->content->config;
  for (int64_t index = 0; index < block_count(config); index++) {
    block_tensors found;
    block_describe(config, index, &found);
    for (block_tensor *each = found.tensors; each < found.tensors + found.count; each++) {
      if ((each->role >= ROLE_A) != folder_holds_adapter(config)) continue;
      origin from = {index, each->part, each->trainable, has_adapter(&found, each)};
      dtype type = from.trained || from.merged
                       ? DTYPE_FP32
                       : weights_type(&self->first, &(layout_tensor){.name = each->name.text});
      if (self->content->converts) type = self->content->type;
      if (dtype_size(type) != element_bytes || layout_find(&self->tensors, each->name.text))
        continue;
      self->origins[self->tensors.count] = from;
      self->types[self->tensors.count] = type;
      block_add_tensor(&self->tensors, each);
    }
  }
}

static void *renew(buffer **room, int64_t elements, dtype type, status *error) {
  buffer_release(*room);
  *room = buffer_create((size_t)elements * dtype_size(type), error);
  return *room ? (*room)->data : NULL;
}

// Valid until a tensor of another component is asked for.
static const float *trained_values(writer *self, const char *name, status *error) {
  const folder_content *content = self->content;
  size_t component = 0;
  while (!layout_find(&content->partition->components[component].tensors, name)) component++;
  const layout *tensors = &content->partition->components[component].tensors;
  if (self->held != tensors) {
    float *values = renew(&self->values, tensors->elements, DTYPE_FP32, error);
    if (!values || !content->source(content->context, component, values, error)) return NULL;
    self->held = tensors;
  }
  return (const float *)self->values->data + layout_find(tensors, name)->offset;
}

// Adds scale * B A, or its transpose.
static bool add_adapter(const model_config *config, const tensor_shape *shape,
                        const float *const factors[2], float *weight, status *error) {
  int64_t rank = config->lora.rank;
  bool transposed = family_of(config)->input_major;
  matrix a = matrix_of(factors[0], DTYPE_FP32, shape->sizes[transposed ? 0 : 1]);
  matrix b = matrix_of(factors[1], DTYPE_FP32, rank);
  product change = {.rows = shape->sizes[0],
                    .columns = shape->sizes[1],
                    .depth = rank,
                    .left = transposed ? matrix_transposed(a) : b,
                    .right = transposed ? matrix_transposed(b) : a,
                    .scale = (float)(config->lora.alpha / (double)rank)};
  change.output = change.addend = matrix_of(weight, DTYPE_FP32, change.columns);
  multiplier products = {ENGINE_TILES, isa_current()};
  bool ok = multiplier_run(&products, &change, error);
  multiplier_release(&products);
  return ok;
}

static const float *merged_values(writer *self, const layout_tensor *tensor, const origin *from,
                                  status *error) {
  const model_config *config = self->content->config;
  const void *base = weights_get(&self->first, tensor, error);
  float *sum = base ? renew(&self->sum, tensor->elements, DTYPE_FP32, error) : NULL;
  if (!sum) return NULL;
  arrays_cast(NULL, &(array_span){sum, base, tensor->elements}, 1, DTYPE_FP32,
              weights_type(&self->first, tensor));
  const float *factors[2];
  for (tensor_role role = ROLE_A; role <= ROLE_B; role++) {
    block_name name = block_tensor_name(config, from->block, from->part, role);
    factors[role - ROLE_A] = trained_values(self, name.text, error);
    if (!factors[role - ROLE_A]) return NULL;
  }
  return add_adapter(config, &tensor->shape, factors, sum, error) ? sum : NULL;
}

static bool serve_tensor(void *context, const layout_tensor *tensor, const void **values,
                         status *error) {
  writer *self = context;
  size_t index = (size_t)(tensor - self->tensors.tensors);
  const origin *from = &self->origins[index];
  dtype type = DTYPE_FP32;
  if (from->trained) {
    *values = trained_values(self, tensor->name, error);
  } else if (from->merged) {
    *values = merged_values(self, tensor, from, error);
  } else {
    *values = weights_get(&self->first, tensor, error);
    type = weights_type(&self->first, tensor);
  }
  if (!*values || type == self->types[index]) return *values != NULL;
  array_span span = {renew(&self->converted, tensor->elements, self->types[index], error), *values,
                     tensor->elements};
  if (span.target) arrays_cast(NULL, &span, 1, self->types[index], type);
  *values = span.target;
  return *values != NULL;
}

bool folder_write_weights(const char *path, bool is_file, const folder_content *content,
                          status *error) {
  const model_config *config = content->config;
  size_t most = (size_t)block_count(config) * PART_COUNT * ROLE_COUNT;
  writer self = {
      .content = content, .origins = memory_new(origin, most), .types = memory_new(dtype, most)};
  bool reads_first = config->lora.rank ? config->lora.merge : config->frozen != NULL;
  bool ok = !reads_first || weights_open(&self.first, config, error);
  if (ok) {
    list_tensors(&self, dtype_size(DTYPE_FP32));
    list_tensors(&self, dtype_size(DTYPE_BF16));
    safetensors_content file = {&self.tensors, .source = serve_tensor, .context = &self,
                                .types = self.types};
    uint64_t shard_bytes = content->shard_bytes ? content->shard_bytes : DEFAULT_SHARD_BYTES;
    ok = is_file ? safetensors_write_file(path, &file, error)
                 : safetensors_write_folder(path, &file, shard_bytes, error);
  }
  weights_close(&self.first);
  layout_clear(&self.tensors);
  free(self.origins);
  free(self.types);
  buffer_release(self.values);
  buffer_release(self.sum);
  buffer_release(self.converted);
  return ok;
}
