#include "services/cli/export_set.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/rpc/tensors.h"

bool export_set_add(export_set *self, const char *name, status *error) {
  PbDescribeRequest request = PB_DESCRIBE_REQUEST__INIT;
  request.component = (char *)name;
  request.commit_metadata = true;
  PbComponent *found;
  if (!connection_ask(self->source, &request, (void *)&found, error)) return false;
  memory_append(self->components, self->count) = found;
  return tensors_to_layout(found->definition, &self->tensors, error) ||
         status_wrap(error, "cannot merge '%s' with the components before it", name);
}

bool export_set_add_group(export_set *self, const char *group, status *error) {
  PbListRequest request = PB_LIST_REQUEST__INIT;
  PbListResponse *list;
  if (!connection_ask(self->source, &request, (void *)&list, error)) return false;
  size_t length = strlen(group);
  size_t before = self->count;
  bool ok = true;
  for (size_t i = 0; ok && i < list->n_components; i++) {
    const char *name = list->components[i]->name;
    if (!strncmp(name, group, length) && name[length] == '/')
      ok = export_set_add(self, name, error);
  }
  rpc_free(list);
  if (!ok || self->count > before) return ok;
  return status_fail(error, STATUS_NOT_FOUND, "%s has no component '%s', and none under '%s/'",
                     self->source->where, group, group);
}

static bool pull_next(export_set *self, status *error) {
  const PbComponent *component = self->components[self->next++];
  self->left = (size_t)component->elements * dtype_size(self->type);
  PbView view = PB_VIEW__INIT;
  view.dtype = (PbDtype)self->type;
  PbWeightsRequest weights = PB_WEIGHTS_REQUEST__INIT;
  weights.view = &view;
  PbPullRequest message = PB_PULL_REQUEST__INIT;
  message.component = component->name;
  message.generation = component->generation;
  message.weights = &weights;
  rpc_close(self->pull);
  self->pull = client_start(self->source->client, &(client_request){&message});
  PbPullResponse *response;
  if (!rpc_send(self->pull, &message.base, (rpc_data){0}, true, error) ||
      !rpc_receive(self->pull, &pb_pull_response__descriptor, (void *)&response, error)) {
    return false;
  }
  self->version = response->version;
  rpc_free(response);
  if (self->count == 1 || self->version == component->version) return true;
  return status_fail(error, STATUS_CONFLICT,
                     "'%s' went from version %" PRIu64 " to %" PRIu64
                     " during the export: stop the training first",
                     component->name, component->version, self->version);
}

static bool receive(void *context, buffer room, status *error) {
  export_set *self = context;
  for (size_t done = 0; done < room.size;) {
    if (!self->left && !pull_next(self, error)) return false;
    struct iovec place = {(char *)room.data + done, MINIMUM(room.size - done, self->left)};
    done += place.iov_len;
    self->left -= place.iov_len;
    if (!rpc_receive_data(self->pull, (rpc_data){&place, 1}, error) ||
        (!self->left && !rpc_receive_end(self->pull, error))) {
      return false;
    }
  }
  return true;
}

static bool check_versions(const export_set *self, status *error) {
  const PbComponent *first = self->components[0];
  for (size_t i = 1; i < self->count; i++) {
    const PbComponent *other = self->components[i];
    if (other->version == first->version) continue;
    return status_fail(error, STATUS_CONFLICT,
                       "'%s' is at version %" PRIu64 " and '%s' at %" PRIu64
                       ", but a merged export must be of one version",
                       first->name, first->version, other->name, other->version);
  }
  return true;
}

bool export_set_content(export_set *self, safetensors_content *content, status *error) {
  *content = (safetensors_content){&self->tensors, self->type, .context = self, .stream = receive};
  self->version = self->components[0]->version;
  return check_versions(self, error);
}

void export_set_clear(export_set *self) {
  for (size_t i = 0; i < self->count; i++) rpc_free(self->components[i]);
  free((void *)self->components);
  layout_clear(&self->tensors);
  rpc_close(self->pull);
  *self = (export_set){.source = self->source, .type = self->type};
}
