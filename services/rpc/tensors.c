#include "services/rpc/tensors.h"

#include "services/rpc/message.h"

bool tensors_to_layout(const PbDefinition *definition, layout *result, status *error) {
  for (size_t i = 0; i < definition->n_tensors; i++) {
    const PbTensor *tensor = definition->tensors[i];
    tensor_shape shape;
    if (!shape_from_sizes(tensor->shape, tensor->n_shape, &shape, error)) {
      return status_wrap(error, "tensor '%s'", tensor->name);
    }
    if (!layout_add(result, tensor->name, shape, error)) return false;
  }
  return true;
}

PbTensor **tensors_from_layout(const layout *tensors) {
  PbTensor **list = (PbTensor **)rpc_new_list(&pb_tensor__descriptor, tensors->count);
  for (size_t i = 0; i < tensors->count; i++) {
    layout_tensor *tensor = &tensors->tensors[i];
    list[i]->name = tensor->name;
    list[i]->shape = tensor->shape.sizes;
    list[i]->n_shape = (size_t)tensor->shape.rank;
  }
  return list;
}
