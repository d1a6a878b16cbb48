#include "services/client/library/handle.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/clock.h"
#include "services/base/memory.h"
#include "services/base/random.h"
#include "services/client/library/connection.h"
#include "services/client/library/description.h"
#include "services/client/library/payload.h"
#include "services/client/library/process.h"
#include "services/client/library/translate.h"
#include "services/rpc/tensors.h"

handle_view handle_look(wp_component *self) {
  // In a forked process the lock may be held by a thread that is not there.
  if (process_is_forked()) return self->view;
  pthread_mutex_lock(&self->lock);
  handle_view view = self->view;
  pthread_mutex_unlock(&self->lock);
  return view;
}

void handle_see(wp_component *self, uint64_t generation, uint64_t version, bool is_pulled) {
  pthread_mutex_lock(&self->lock);
  if (generation == self->view.generation) {
    self->view.version = MAXIMUM(self->view.version, version);
    if (is_pulled) self->view.pulled_version = version;
  }
  pthread_mutex_unlock(&self->lock);
}

static bool try_turn(wp_component *self) {
  pthread_mutex_lock(&self->lock);
  if (self->is_turn_taken) clock_wait(&self->turn_ended, &self->lock, VISIT_POLL_SECONDS);
  bool is_mine = !self->is_turn_taken;
  self->is_turn_taken = true;
  pthread_mutex_unlock(&self->lock);
  return is_mine;
}

bool handle_begin_turn(wp_component *self, visit *now, wp_call *call) {
  bool ok = visit_begin(now, self->service, call);
  while (ok && !try_turn(self)) ok = visit_go_on(now);
  return ok || visit_end(now, false);
}

bool handle_end_turn(wp_component *self, visit *now, bool ok) {
  pthread_mutex_lock(&self->lock);
  self->is_turn_taken = false;
  pthread_cond_signal(&self->turn_ended);
  pthread_mutex_unlock(&self->lock);
  return visit_end(now, ok);
}

uint64_t handle_contributor(const wp_component *self) {
  return self->settings->independent ? self->own_number : self->writer.contributor;
}

static bool has_tensors(const layout *tensors, const PbDefinition *definition) {
  bool same = tensors->count == definition->n_tensors;
  for (size_t i = 0; same && i < tensors->count; i++) {
    const PbTensor *tensor = definition->tensors[i];
    tensor_shape shape;
    status too_long;
    same = !strcmp(tensor->name, tensors->tensors[i].name) &&
           shape_from_sizes(tensor->shape, tensor->n_shape, &shape, &too_long) &&
           shape_equal(&shape, &tensors->tensors[i].shape);
  }
  return same;
}

static handle_tensors *read_tensors(const PbDefinition *definition, handle_tensors *earlier,
                                    status *error) {
  if (earlier && has_tensors(&earlier->layout, definition)) return earlier;
  layout tensors = {0};
  if (!tensors_to_layout(definition, &tensors, error)) {
    layout_clear(&tensors);
    return NULL;
  }
  handle_tensors *made = memory_new(handle_tensors, 1);
  *made = (handle_tensors){tensors, translate_tensors(definition), earlier};
  for (size_t i = 0; i < tensors.count; i++) made->list[i].name = tensors.tensors[i].name;
  return made;
}

bool handle_join(wp_component *self, const PbComponent *message, const PbDefinition *definition,
                 status *error) {
  handle_tensors *tensors = read_tensors(definition, handle_look(self).tensors, error);
  if (!tensors) return false;
  PbDefinition settings = *definition;
  settings.n_tensors = 0;
  rpc_free(self->settings);
  self->settings = rpc_copy(&settings);
  self->own_number = random_identifier();
  ledger_clear(&self->ledger);
  self->doubt.state = DOUBT_NONE;
  pthread_mutex_lock(&self->lock);
  self->view = (handle_view){tensors, message->generation, message->version, message->version};
  pthread_mutex_unlock(&self->lock);
  return true;
}

void wp_component_free(wp_component *component) {
  if (!component || process_is_forked()) return;
  for (handle_tensors *earlier, *each = component->view.tensors; each; each = earlier) {
    earlier = each->earlier;
    layout_clear(&each->layout);
    free(each->list);
    free(each);
  }
  ledger_clear(&component->ledger);
  rpc_free(component->settings);
  connection_release(component->service);
  free(component->name);
  free(component);
}

wp_component *handle_create(visit *now, const PbComponent *message, const PbDefinition *definition,
                            const wp_writer *writer) {
  wp_component *self = memory_new(wp_component, 1);
  self->service = connection_retain(now->service);
  self->name = memory_string(message->name);
  if (writer) self->writer = *writer;
  if (handle_join(self, message, definition, &now->error)) return self;
  wp_component_free(self);
  return NULL;
}

static wp_component *create(visit *now, const char *name, const layout *tensors,
                            const payload *weights, const wp_create_options *options) {
  PbCreateRequest request = PB_CREATE_REQUEST__INIT;
  if (!description_name(name, &request.component, &now->error)) return NULL;
  PbDefinition definition = translate_definition(&options->settings, tensors);
  PbCommitOptions commit;
  request.definition = &definition;
  request.dtype = (PbDtype)weights->type;
  request.stashes = translate_declared(options->declared, options->declared_count);
  request.n_stashes = options->declared_count;
  request.commit = translate_commit_options(options->commit, &commit);
  PbComponent *message;
  client_request call = {&request, .send = payload_pack(weights, now->service->threads),
                         .is_rare = true};
  wp_component *made = visit_exchange(now, call, (void *)&message)
                           ? handle_create(now, message, &definition, &options->writer)
                           : NULL;
  rpc_free(message);
  free((void *)request.stashes);
  free((void *)definition.tensors);
  return made;
}

wp_component *wp_create(wp_service *service, const char *name, const wp_tensor *weights,
                        size_t count, const wp_create_options *options, wp_call *call) {
  static const wp_create_options defaults;
  visit now;
  layout tensors = {0};
  payload data = {0};
  bool ok = visit_begin(&now, service, call) &&
            payload_define(&data, weights, count, &tensors, &now.error) &&
            payload_seal(&data, WP_WIRE_DEFAULT, &now);
  wp_component *made =
      ok ? create(&now, name, &tensors, &data, options ? options : &defaults) : NULL;
  payload_clear(&data);
  layout_clear(&tensors);
  visit_end(&now, made != NULL);
  return made;
}

wp_component *wp_open(wp_service *service, const char *name, const wp_writer *writer,
                      wp_call *call) {
  visit now;
  PbComponent *message =
      visit_begin(&now, service, call) ? description_fetch(&now, name, false) : NULL;
  wp_component *made = message ? handle_create(&now, message, message->definition, writer) : NULL;
  rpc_free(message);
  visit_end(&now, made != NULL);
  return made;
}

void wp_get_position(wp_component *component, wp_position *position) {
  handle_view view = handle_look(component);
  const layout *tensors = &view.tensors->layout;
  *position = (wp_position){view.version, view.generation, view.tensors->list, tensors->count,
                            (uint64_t)tensors->elements};
}
