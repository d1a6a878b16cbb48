// Prints the median milliseconds of a step through the C library, from and to separate arrays.
// Usage: interfaces_step ADDRESS COMPONENT REPEATS
#include <stdio.h>
#include <stdlib.h>

#include "services/base/clock.h"
#include "services/base/memory.h"
#include "services/client/weighpoint.h"

static wp_data make_arrays(const wp_position *known) {
  wp_tensor *tensors = memory_copy(known->tensors, known->tensor_count * sizeof *tensors);
  for (wp_tensor *each = tensors; each < tensors + known->tensor_count; each++) {
    size_t elements = 1;
    for (uint32_t i = 0; i < each->rank; i++) elements *= (size_t)each->shape[i];
    float *values = each->data = memory_new(float, elements);
    for (size_t i = 0; i < elements; i++) values[i] = (float)(i % 7) - 3;
  }
  return (wp_data){tensors, known->tensor_count};
}

static void free_arrays(wp_data arrays) {
  for (size_t i = 0; i < arrays.count; i++) free(arrays.tensors[i].data);
  free((void *)arrays.tensors);
}

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void time_steps(wp_component *part, size_t repeats, wp_call *call) {
  wp_position known;
  wp_get_position(part, &known);
  wp_data gradient = make_arrays(&known);
  wp_weights weights = {make_arrays(&known)};
  double *seconds = memory_new(double, repeats);
  for (size_t i = 0; i < 2 * repeats && !call->code; i++) {  // the first half warms up
    double began = clock_seconds();
    wp_step(part, &(wp_step_options){&gradient, &weights}, NULL, call);
    seconds[i % repeats] = clock_seconds() - began;
  }
  qsort(seconds, repeats, sizeof *seconds, compare);
  printf("%g\n", 1e3 * seconds[repeats / 2]);
  free(seconds);
  free_arrays(gradient);
  free_arrays(weights.into);
}

int main(int count, char **words) {
  if (count != 4) return 2;
  wp_call call = {0};
  wp_service *service = wp_connect(words[1], NULL, &call);
  wp_component *part = service ? wp_open(service, words[2], NULL, &call) : NULL;
  if (part) time_steps(part, strtoul(words[3], NULL, 10), &call);
  if (call.code) fprintf(stderr, "%s\n", call.message);
  wp_component_free(part);
  wp_service_free(service);
  return call.code != WP_OK;
}
