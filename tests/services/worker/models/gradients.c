// For the comparisons with `transformers`: one micro-batch through a model's stages. It reads the
// request that reference_models.py writes, prints the summed loss, and saves the gradients of half
// of it in the place of the trained tensors.
#include <stdio.h>

#include "kernels/cpu/cpu.h"
#include "services/worker/models/adapter.h"
#include "services/worker/models/folder.h"
#include "tests/services/worker/models/pipeline.h"
#include "tests/support/check.h"

static void read_numbers(const json_t *request, const char *name, int32_t **array) {
  const json_t *list = json_object_get(request, name);
  for (size_t i = 0; i < json_array_size(list); i++) {
    (*array)[i] = (int32_t)json_integer_value(json_array_get(list, i));
  }
  if (!json_is_array(list)) *array = NULL;
}

static bool copy_gradients(void *context, size_t component, float *values, status *error) {
  (void)error;
  const pipeline *model = context;
  size_t count = (size_t)model->partition.components[component].tensors.elements;
  memcpy(values, model->gradients[component], count * sizeof *values);
  return true;
}

int main(void) {
  json_t *request = json_loadf(stdin, 0, NULL);
  const char *folder, *out, *adapter_folder = NULL;
  json_int_t sequences, length;
  model_stage shape = {.slots = 1};
  if (json_unpack(request, "{s:s, s:s, s?s, s:i, s:I, s:I}", "model", &folder, "out", &out,
                  "adapter", &adapter_folder, "stages", &shape.stages, "sequences", &sequences,
                  "length", &length)) {
    return 2;
  }
  shape.sequences = sequences;
  shape.length = length;
  model_config config;
  adapter lora = {0};
  assert_ok(folder_read_config(folder, &config, &error) &&
            (!adapter_folder || adapter_read(adapter_folder, &lora, &error)) &&
            (shape.device = cpu_open(DTYPE_FP32, 1, &error)));
  config.lora = lora.lora;
  pipeline model;
  pipeline_open(&model, &config, &shape);
  read_numbers(request, "tokens", &model.tokens[0]);
  read_numbers(request, "targets", &model.targets[0]);
  read_numbers(request, "positions", &model.positions[0]);
  printf("%.17g\n", pipeline_run(&model, MODULE_TRAIN));
  folder_content content = {&config, &model.partition, copy_gradients, &model};
  assert_ok(folder_export_file(out, &content, &error));
  pipeline_close(&model);
  shape.device->table->destroy(shape.device);
  adapter_clear(&lora);
  json_decref(request);
  return 0;
}
