// A model's config.json.
#include "services/worker/models/folder.h"
#include "tests/fuzz/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  input_save((input){data, size}, "config.json");
  model_config config;
  folder_read_config(input_folder(), &config, &(status){0});
  return 0;
}
