// Calls to a served module.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/modules.pb-c.h"
#include "services/base/memory.h"
#include "services/base/random.h"
#include "services/client/library/connection.h"
#include "services/client/library/process.h"

enum { MAX_RELEASED = 65536 };

_Static_assert((int)WP_ELEMENT_BOOL == PB_SCHEMA__TYPE__BOOL, "the types are the API's");

struct wp_module {
  wp_service *connection;
  uint64_t seed;  // of its requests' ids
  pthread_mutex_t lock;
  uint64_t *released;  // that the server has yet to hear of
  size_t released_count;
};

wp_module *wp_module_connect(const char *address, const wp_connect_options *options,
                             wp_call *call) {
  visit now;
  if (!address || strchr(address, '/') || !strchr(address, ':')) {
    visit_end(&now,
              visit_begin(&now, NULL, call) &&
                  status_fail(&now.error, STATUS_INVALID,
                              "a module's address is HOST:PORT, not '%s'", address ? address : ""));
    return NULL;
  }
  wp_connect_options streamed = options ? *options : (wp_connect_options){0};
  streamed.no_shared_memory = true;
  wp_service *connection =
      connection_open(address, &streamed, &(PbInfoRequest)PB_INFO_REQUEST__INIT, call);
  if (!connection) return NULL;
  wp_module *self = memory_new(wp_module, 1);
  *self = (wp_module){connection, random_identifier()};
  return self;
}

void wp_module_free(wp_module *module) {
  if (!module || process_is_forked()) return;
  wp_service_free(module->connection);
  free(module->released);
  free(module);
}

static bool read_schemas(PbSchema *const *given, size_t count, wp_schema *schemas, status *error) {
  for (size_t i = 0; i < count; i++) {
    const PbSchema *each = given[i];
    if (i == WP_MAX_MODULE_TENSORS || each->n_shape >= WP_MAX_RANK ||
        (unsigned)each->type > PB_SCHEMA__TYPE__BOOL) {
      return status_fail(error, STATUS_UNSUPPORTED, "this library cannot carry the tensor '%.64s'",
                         each->name);
    }
    schemas[i] = (wp_schema){.type = (wp_element)each->type, .rank = (uint32_t)each->n_shape};
    snprintf(schemas[i].name, sizeof schemas[i].name, "%s", each->name);
    for (size_t j = 0; j < each->n_shape; j++) schemas[i].shape[j] = each->shape[j];
  }
  return true;
}

static bool describe(visit *now, wp_module_info *info) {
  PbInfoRequest message = PB_INFO_REQUEST__INIT;
  PbModuleInfo *found;
  if (!visit_exchange(now, (client_request){&message}, (void *)&found)) return false;
  *info = (wp_module_info){.input_count = found->n_inputs,
                           .output_count = found->n_outputs,
                           .version = found->version,
                           .skipped_steps = found->skipped_steps,
                           .step_every = found->step_every,
                           .min_batch = found->min_batch,
                           .max_batch = found->max_batch,
                           .queued = found->queued,
                           .tickets = found->tickets,
                           .batches = found->batches};
  bool ok = read_schemas(found->inputs, found->n_inputs, info->inputs, &now->error) &&
            read_schemas(found->outputs, found->n_outputs, info->outputs, &now->error);
  rpc_free(found);
  return ok;
}

bool wp_module_describe(wp_module *module, wp_module_info *info, wp_call *call) {
  visit now;
  return visit_end(&now, visit_begin(&now, module->connection, call) && describe(&now, info));
}

static rpc_data as_pieces(const wp_array *arrays, size_t count, struct iovec *pieces) {
  for (size_t i = 0; i < count; i++) pieces[i] = (struct iovec){arrays[i].data, arrays[i].size};
  return (rpc_data){pieces, count};
}

static bool exchange(visit *now, void *message, const wp_module_data *data, void *response) {
  if (!data || MAXIMUM(data->given_count, data->result_count) > WP_MAX_MODULE_TENSORS) {
    return status_fail(&now->error, STATUS_INVALID, "a call needs its data, of at most %d tensors",
                       WP_MAX_MODULE_TENSORS);
  }
  struct iovec given[WP_MAX_MODULE_TENSORS];
  struct iovec results[WP_MAX_MODULE_TENSORS];
  client_request request = {message, as_pieces(data->given, data->given_count, given),
                            as_pieces(data->results, data->result_count, results)};
  return visit_exchange(now, request, response);
}

static bool forward(visit *now, wp_module *self, const wp_forward_options *options,
                    const wp_module_data *data, uint64_t *ticket) {
  PbForwardRequest message = PB_FORWARD_REQUEST__INIT;
  message.rows = options ? options->rows : 0;
  message.train = options && options->train;
  message.keep = ticket != NULL;
  pthread_mutex_lock(&self->lock);
  message.release = self->released;
  message.n_release = self->released_count;
  self->released = NULL;
  self->released_count = 0;
  pthread_mutex_unlock(&self->lock);
  PbForwardResponse *response = NULL;
  bool ok = exchange(now, &message, data, (void *)&response);
  if (ok && ticket) *ticket = response->ticket;
  for (size_t i = 0; !ok && i < message.n_release; i++) wp_module_release(self, message.release[i]);
  rpc_free(response);
  free(message.release);
  return ok;
}

bool wp_module_forward(wp_module *module, const wp_forward_options *options,
                       const wp_module_data *data, uint64_t *ticket, wp_call *call) {
  visit now;
  return visit_end(&now, visit_begin(&now, module->connection, call) &&
                             forward(&now, module, options, data, ticket));
}

bool wp_module_backward(wp_module *module, uint64_t ticket, const wp_module_data *data,
                        wp_call *call) {
  PbBackwardRequest message = PB_BACKWARD_REQUEST__INIT;
  message.ticket = ticket;
  message.request_id = random_bits(module->seed, ticket) | 1;
  visit now;
  bool ok = visit_begin(&now, module->connection, call) && exchange(&now, &message, data, NULL);
  if (ok) wp_module_release(module, ticket);
  return visit_end(&now, ok);
}

void wp_module_release(wp_module *module, uint64_t ticket) {
  if (process_is_forked()) return;
  pthread_mutex_lock(&module->lock);
  if (module->released_count < MAX_RELEASED)  // the others are left to their leases
    memory_append(module->released, module->released_count) = ticket;
  pthread_mutex_unlock(&module->lock);
}
