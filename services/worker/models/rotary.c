#include "services/worker/models/rotary.h"

#include <math.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/worker/models/family.h"

// Radians for each position. Models were trained with these and the angles rounded to fp32.
static float frequency_of(const model_rotary *rotary, int64_t pair, int64_t pairs) {
  float frequency = 1 / (float)pow(rotary->base, (float)pair / (float)pairs);
  if (rotary->factor == 0) return frequency;
  double kept = 0;
  if (rotary->original_context > 0) {
    double turns = rotary->original_context * frequency / (2 * M_PI);
    kept = fmin(fmax((turns - rotary->low_turns) / (rotary->high_turns - rotary->low_turns), 0), 1);
  }
  return (float)(frequency * (kept + (1 - kept) / rotary->factor));
}

void rotary_upload(const model_config *config, device *on, float *table, int64_t first,
                   int64_t count) {
  int64_t pairs = model_head_width(config) / 2;
  size_t entries = (size_t)(count * 2 * pairs);
  float *values = memory_new(float, entries);
  for (int64_t pair = 0; pair < pairs; pair++) {
    float frequency = frequency_of(&config->rotary, pair, pairs);
    for (int64_t row = 0; row < count; row++) {
      double angle = (float)(first + row) * frequency;
      values[2 * row * pairs + pair] = (float)cos(angle);
      values[(2 * row + 1) * pairs + pair] = (float)sin(angle);
    }
  }
  on->table->upload(on, table, values, entries * sizeof(float));
  free(values);
}
