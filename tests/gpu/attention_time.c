// Prints the milliseconds of attention's forward and backward in bf16, as a JSON list. Standard
// error says which kernels did them.
// Usage: attention_time SEQUENCES LENGTH HEADS KEY_HEADS HEAD_WIDTH REPEATS
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cuda/cuda.h"
#include "services/base/clock.h"
#include "tests/kernels/cuda/trial.h"

enum { SEQUENCES, LENGTH, HEADS, KEY_HEADS, HEAD_WIDTH, REPEATS, NUMBERS };

// After a first run that is not counted.
static double mean_ms(const trial *arrays, void (*operation)(device *, const attention_args *),
                      const attention_args *args, int64_t repeats) {
  operation(arrays->device, args);
  trial_finish(arrays);
  double start = clock_seconds();
  for (int64_t i = 0; i < repeats; i++) operation(arrays->device, args);
  trial_finish(arrays);
  return 1e3 * (clock_seconds() - start) / (double)repeats;
}

int main(int count, char **words) {
  int64_t given[NUMBERS];
  for (int i = 0; i < NUMBERS; i++) {
    given[i] = count == 1 + NUMBERS ? strtoll(words[1 + i], NULL, 10) : 0;
    if (given[i] > 0) continue;
    fprintf(stderr, "usage: attention_time SEQUENCES LENGTH HEADS KEY_HEADS HEAD_WIDTH REPEATS\n");
    return 2;
  }
  status error = {0};
  trial arrays = {cuda_open(DTYPE_BF16, 0, &error)};
  if (!arrays.device) {
    fprintf(stderr, "attention_time: %s\n", error.message);
    return 1;
  }
  attention_args args =
      trial_attention(&arrays, (attention_args){given[SEQUENCES], given[LENGTH], given[HEADS],
                                                given[HEAD_WIDTH], given[KEY_HEADS]});
  const device_table *table = arrays.device->table;
  table->rehearse(arrays.device, trial_attend, &args);
  double forward = mean_ms(&arrays, table->attention_forward, &args, given[REPEATS]);
  double backward = mean_ms(&arrays, table->attention_backward, &args, given[REPEATS]);
  printf("[%g, %g]\n", forward, backward);
  trial_clear(&arrays);
  table->destroy(arrays.device);
  return 0;
}
