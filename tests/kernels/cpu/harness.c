#include "tests/kernels/cpu/harness.h"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/vector/isa.h"
#include "services/base/random.h"

enum { GUARD_BYTES = 256, GUARD = 0xff, MAX_ARRAYS = 32 };  // 0xff bytes make NaN in both types

static struct {
  array public;
  unsigned char *memory;
  size_t size;
} arrays[MAX_ARRAYS];
static size_t array_count;
static char variant[160];

static array create(dtype type, int64_t count, size_t misalignment) {
  assert_true(array_count < MAX_ARRAYS);
  size_t size = ((size_t)count * dtype_size(type) / GUARD_BYTES + 4) * GUARD_BYTES;
  unsigned char *memory = aligned_alloc(GUARD_BYTES, size);
  memset(memory, GUARD, size);
  array made = {memory + GUARD_BYTES + misalignment, type, count,
                memory_new(double, (size_t)count)};
  arrays[array_count].public = made;
  arrays[array_count].memory = memory;
  arrays[array_count++].size = size;
  return made;
}

static void check_guards_and_free(void) {
  for (; array_count; array_count--) {
    array doomed = arrays[array_count - 1].public;
    unsigned char *memory = arrays[array_count - 1].memory;
    memset(doomed.data, GUARD, (size_t)doomed.count * dtype_size(doomed.type));
    for (size_t i = 0; i < arrays[array_count - 1].size; i++) {
      if (memory[i] != GUARD) fail_msg("%s: wrote outside array %zu", variant, array_count - 1);
    }
    free(memory);
    free(doomed.values);
  }
}

// bf16 is the upper half of a float.
static void *element(array of, int64_t index) {
  return (char *)of.data + (size_t)index * dtype_size(of.type);
}

double array_get(array source, int64_t index) {
  float value = 0;
  size_t size = dtype_size(source.type);
  memcpy((char *)&value + sizeof value - size, element(source, index), size);
  return value;
}

void array_set(array target, int64_t index, double value) {
  float narrow = (float)value;
  size_t size = dtype_size(target.type);
  memcpy(element(target, index), (char *)&narrow + sizeof narrow - size, size);
  target.values[index] = array_get(target, index);
}

static array randomize(array target, double scale) {
  for (int64_t i = 0; i < target.count; i++) {
    array_set(target, i, scale * (2 * random_uniform(array_count, (uint64_t)i) - 1));
  }
  return target;
}

array array_random(dtype type, int64_t count, double scale) {
  return randomize(create(type, count, 0), scale);
}

array array_random_weights(dtype type, int64_t count, double scale) {
  return randomize(create(type, count, dtype_size(type)), scale);
}

array array_unwritten(dtype type, int64_t count) { return create(type, count, 0); }

void array_compare(array result, double share_of_largest, const char *name) {
  double largest = 0.01;
  for (int64_t i = 0; i < result.count; i++) largest = fmax(largest, fabs(result.values[i]));
  double slack = largest * fmax(share_of_largest, 2e-5);
  double rounding = result.type == DTYPE_BF16 ? 0x1p-8 : 0;
  for (int64_t i = 0; i < result.count; i++) {
    double got = array_get(result, i), wanted = result.values[i];
    if (!(fabs(got - wanted) <= slack + rounding * fabs(wanted))) {
      fail_msg("%s: %s[%ld of %ld] is %.9g, not %.9g", variant, name, i, result.count, got, wanted);
    }
  }
}

static void run_variant(harness_case *run, const void *sizes, dtype precision,
                        matrix_engine engine) {
  static const char *const engines[] = {"tiles", "paired tiles", "oneDNN"};
  for (int threads = 1; threads <= 3; threads += 2) {
    device *cpu = NULL;
    assert_ok((cpu = cpu_open_engine(precision, threads, engine, &error)) != NULL);
    snprintf(variant, sizeof variant, "%s in %s by %s", cpu->name, dtype_name(precision),
             engines[engine]);
    run(cpu, sizes);
    assert_ok(cpu->table->finish(cpu, &error));
    cpu->table->destroy(cpu);
    check_guards_and_free();
  }
}

void harness_run(harness_case *run, const void *sizes) {
  for (isa set = ISA_PORTABLE; set < ISA_COUNT && isa_supported(set); set++) {
    isa_force(set);
    run_variant(run, sizes, DTYPE_FP32, ENGINE_TILES);
    run_variant(run, sizes, DTYPE_BF16, ENGINE_TILES);
    run_variant(run, sizes, DTYPE_FP32, ENGINE_PAIRED);
    run_variant(run, sizes, DTYPE_BF16, ENGINE_PAIRED);
  }
  run_variant(run, sizes, DTYPE_FP32, ENGINE_ONEDNN);
  if (cpu_has_bf16()) run_variant(run, sizes, DTYPE_BF16, ENGINE_ONEDNN);
}
