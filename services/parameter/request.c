#include "services/parameter/request.h"

#include <inttypes.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/parameter/logbook.h"
#include "services/rpc/message.h"
#include "services/rpc/traffic.h"

waiter request_caller(rpc_call *call) { return (waiter){waiter_call_has_left, call}; }

static bool open_transfer(const handlers *context, const ProtobufCMessage *message,
                          const char *name, transfer *result, status *error) {
  void **field = rpc_field(message, name);
  if (field && *field && !rpc_check_writer(result->call, "shared memory", error)) return false;
  return transfer_open(result, context->regions, field ? *field : NULL, error);
}

bool request_run(const handlers *context, rpc_call *call, const ProtobufCMessage *message,
                 bool creates, request_handler *handler, status *error) {
  const char *name = *rpc_field(message, "component");
  request self = {.components = context->components, .caller = request_caller(call)};
  self.in = self.out = (transfer){.call = call, .means = &self.components->shared};
  self.target = (creates ? catalog_reserve : catalog_find)(self.components, name, error);
  bool ok = self.target && open_transfer(context, message, "shared_data", &self.in, error) &&
            open_transfer(context, message, "shared_reply", &self.out, error) &&
            handler(&self, message, error);
  if (ok)
    traffic_count_bytes(TRAFFIC_SHARED_MEMORY, self.out.shared.iov_len, self.in.shared.iov_len);
  if (creates && self.target && !self.is_created) catalog_remove(self.components, self.target);
  gradient_destroy(self.gradient);
  free(self.reply_tensors.runs);
  definition_release(self.definition);
  transfer_close(&self.in);
  transfer_close(&self.out);
  component_release(self.target);
  return ok || status_wrap(error, "component '%.200s'", name);
}

bool request_identify(request *self, const PbWriter *message, writer *from, status *error) {
  *from = (writer){.caller = &self->caller};
  if (message) {
    from->generation = message->generation;
    from->id = push_id_from_message(message);
  }
  self->definition = component_definition(self->target, &from->generation, error);
  if (self->definition) return true;
  if (from->id.step && error->code == STATUS_CONFLICT) {
    status_add_context(error, "the writer is at version %" PRIu64, from->id.step - 1);
  }
  return false;
}

bool request_receive_gradient(request *self, const PbGradient *description, status *error) {
  if (!description) {
    return transfer_receive(&self->in, (rpc_data){0}, NULL, error) ||
           status_wrap(error, "the call has no `gradient`");
  }
  dtype type;
  selection chosen = {0};
  if (gradient_select(self->definition, description, &type, &chosen, error)) {
    size_t size = (size_t)chosen.elements * dtype_size(type);
    paged *content = transfer_receive_whole(&self->in, size, error);
    if (content) {
      self->gradient = gradient_create(self->definition, &chosen, type, content);
      self->gradient->is_borrowed = self->in.region != NULL;
    }
  }
  free(chosen.runs);
  return self->gradient != NULL;
}

static bool overlap(const transfer *a, const transfer *b) {
  const char *first = a->shared.iov_base;
  const char *second = b->shared.iov_base;
  return a->region && a->region == b->region && first < second + b->shared.iov_len &&
         second < first + a->shared.iov_len;
}

bool request_prepare_weights(request *self, const PbWeightsRequest *wanted, bool knows_type,
                             weights *result, status *error) {
  update_output view;
  selection *chosen = &self->reply_tensors;
  if (!pull_check_request(wanted, &view, error) ||
      !definition_check_view(self->definition, &view, error) ||
      !definition_select(self->definition, wanted ? wanted->tensors : NULL,
                         wanted ? wanted->n_tensors : 0, chosen, error)) {
    return false;
  }
  if (!knows_type) return true;
  if (chosen->is_whole && !overlap(&self->in, &self->out))
    result->place = self->out.shared.iov_base;
  return transfer_check_size(&self->out, (size_t)chosen->elements * dtype_size(view.type), error);
}

bool request_reply(const request *self, const void *message, const weights *source, status *error) {
  if (!source) return rpc_send(self->out.call, message, (rpc_data){0}, true, error);
  if (source->stash && !logbook_write_stash(self->target, source->stash, error)) return false;
  const selection *chosen = &self->reply_tensors;
  size_t element_bytes = dtype_size(source->type);
  struct iovec *pieces = memory_new(struct iovec, chosen->run_count);
  paging pass = {0};
  const char *data = paging_read(&pass, source->content);
  for (size_t i = 0; i < chosen->run_count; i++) {
    const layout_tensor *first = &self->definition->tensors.tensors[chosen->runs[i].first];
    const layout_tensor *last = &self->definition->tensors.tensors[chosen->runs[i].end - 1];
    pieces[i] =
        (struct iovec){(char *)data + (size_t)first->offset * element_bytes,
                       (size_t)(last->offset + last->elements - first->offset) * element_bytes};
  }
  bool ok = transfer_reply(&self->out, message, (rpc_data){pieces, chosen->run_count},
                           paging_feed(&pass), error);
  free(pieces);
  return paging_end(&pass, ok, error);
}

bool request_reply_description(const request *self, const PbDescribeRequest *options,
                               status *error) {
  PbComponent *description = component_describe(self->target, options, error);
  bool ok = description && request_reply(self, description, NULL, error);
  rpc_free(description);
  return ok;
}
