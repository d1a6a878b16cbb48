#include "services/worker/partition.h"

#include <stdlib.h>

bool model_component_is_used_by(const model_component *component, int stage) {
  for (int i = 0; i < component->user_count; i++) {
    if (component->users[i] == stage) return true;
  }
  return false;
}

int64_t model_partition_elements(const model_partition *partition) {
  int64_t total = 0;
  for (size_t i = 0; i < partition->count; i++) total += partition->components[i].tensors.elements;
  return total;
}

void model_partition_clear(model_partition *partition) {
  for (size_t i = 0; i < partition->count; i++) layout_clear(&partition->components[i].tensors);
  free(partition->components);
  *partition = (model_partition){0};
}
