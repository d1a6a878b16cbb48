#include "services/worker/plan/profile.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/update/update.h"
#include "services/base/memory.h"
#include "services/worker/job/job_rules.h"

void profile_clear(profile *self) {
  for (size_t i = 0; i < self->layer_count; i++) {
    free(self->layers[i].name);
    layout_clear(&self->layers[i].tensors);
  }
  free(self->layers);
  json_decref(self->hidden_matrices);
  *self = (profile){0};
}

static model_component users_of(const profile *self, const placement *chosen, const char *name) {
  model_component found = {0};
  for (int stage = 0; stage < chosen->stages; stage++) {
    size_t layer = chosen->first_layers[stage];
    size_t end = chosen->first_layers[stage + 1];
    while (layer < end && !layout_find(&self->layers[layer].tensors, name)) layer++;
    if (layer < end) found.users[found.user_count++] = stage;
  }
  return found;
}

void profile_partition(const profile *self, const placement *chosen, model_partition *partition) {
  *partition = (model_partition){0};
  for (int stage = 0; stage < chosen->stages; stage++) {
    memory_append(partition->components, partition->count) =
        (model_component){.users = {stage}, .user_count = 1};
  }
  for (const profile_layer *layer = self->layers; layer < self->layers + self->layer_count;
       layer++) {
    for (size_t i = 0; i < layer->tensors.count; i++) {
      const layout_tensor *tensor = &layer->tensors.tensors[i];
      model_component wanted = users_of(self, chosen, tensor->name);
      size_t index = 0;
      while (index < partition->count &&
             memcmp(partition->components[index].users, wanted.users, sizeof wanted.users) != 0) {
        index++;
      }
      if (index == partition->count)
        memory_append(partition->components, partition->count) = wanted;
      status repeated;  // by layers that share it
      layout_add(&partition->components[index].tensors, tensor->name, tensor->shape, &repeated);
    }
  }
}

module_size profile_module_size(const profile *self, const placement *chosen, int stage) {
  if (self->size_module) return self->size_module(self, chosen, stage);
  module_size size = {0};
  for (size_t i = chosen->first_layers[stage]; i < chosen->first_layers[stage + 1]; i++) {
    size.device_bytes += self->layers[i].frozen_bytes +
                         self->layers[i].activation_bytes * job_module_slots(self->job, stage);
  }
  return size;
}

static bool is_hidden_matrix(const void *names, const layout_tensor *tensor) {
  return json_object_get(names, tensor->name) != NULL;
}

update_plan *profile_optimizer(const profile *self, const layout *tensors, status *error) {
  json_t *optimizer = job_optimizer(self->job, tensors, is_hidden_matrix, self->hidden_matrices);
  update_settings settings = {.optimizer = optimizer, .gap_aware = self->job->gap_aware};
  update_plan *plan = update_plan_create(tensors, &settings, error);
  json_decref(optimizer);
  return plan;
}
