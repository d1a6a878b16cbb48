#include "services/base/memory.h"
#include "services/worker/data/helper.h"
#include "services/worker/plan/profilers.h"

static const double PROCESS_BYTES = 600e6;

static double number_of(const json_t *object, const char *name) {
  return json_number_value(json_object_get(object, name));
}

// Python measures in fp32.
static bool read_layer(const json_t *source, dtype precision, profile_layer *layer, status *error) {
  double scale = (double)dtype_size(precision) / sizeof(float);
  *layer =
      (profile_layer){.name = memory_string(json_string_value(json_object_get(source, "name"))),
                      .forward_seconds = number_of(source, "forward_seconds"),
                      .backward_seconds = number_of(source, "backward_seconds"),
                      .frozen_bytes = scale * number_of(source, "frozen_bytes"),
                      .activation_bytes = scale * number_of(source, "activation_bytes"),
                      .output_bytes = scale * number_of(source, "output_bytes")};
  return layout_add_shapes(&layer->tensors, json_object_get(source, "parameters"), error);
}

static bool read_answer(profile *self, const json_t *answer, status *error) {
  const json_t *layers = json_object_get(answer, "layers");
  self->layer_count = json_array_size(layers);
  self->layers = memory_new(profile_layer, self->layer_count);
  for (size_t i = 0; i < self->layer_count; i++) {
    const json_t *layer = json_array_get(layers, i);
    if (!read_layer(layer, self->choice.precision, &self->layers[i], error)) return false;
    self->present.first_layers[(size_t)number_of(layer, "stage") + 1] = i + 1;
  }
  self->hidden_matrices = json_incref(json_object_get(answer, "hidden_matrices"));
  self->process_bytes = PROCESS_BYTES;
  self->is_measured = true;
  return true;
}

bool profile_torch(profile *self, json_t *words, status *error) {
  helper *python = helper_start_task("weighpoint.torch.pipeline.layers", error);
  if (!python) return false;
  json_t *request = json_pack("{sO si sb}", "words", words, "threads", self->threads, "on_gpu",
                              self->choice.gpu >= 0);
  json_t *answer = helper_call(python, request, error);
  helper_stop(python);
  bool ok = answer && read_answer(self, answer, error);
  json_decref(answer);
  return ok;
}
