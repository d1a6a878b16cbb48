#include "kernels/update/optimizer.h"

#include <string.h>

#include "kernels/update/accelerator.h"
#include "kernels/update/loops.h"
#include "kernels/vector/denormals.h"
#include "services/base/memory.h"

void tensor_step_gradient(const tensor_step *self, int64_t start, int64_t count, float *values) {
  if (!self->gradient) {
    memset(values, 0, (size_t)count * sizeof(float));
    return;
  }
  const void *source = element_at(self->gradient, self->gradient_type, start);
  loops_current()->cast(values, DTYPE_FP32, source, self->gradient_type, count, false);
  float scale = self->gradient_scale;
  if (scale == 1) return;
  for (int64_t i = 0; i < count; i++) values[i] *= scale;
}

void tensor_step_apply(const tensor_step *self, const step_rule *rule, int64_t start, int64_t count,
                       const void *direction, dtype type) {
  elementwise_job job = {.count = count,
                         .rule = rule,
                         .from = tensor_arrays_from(&self->from, start),
                         .to = tensor_arrays_from(&self->to, start),
                         .gradient = direction,
                         .gradient_type = type,
                         .gradient_scale = 1};
  if (self->unit) {
    self->unit->table->elementwise(self->unit, &job);
  } else {
    elementwise_run(&job);
  }
}

typedef struct ranges {
  int64_t count, grain;
  range_task *task;
  void *context;
} ranges;

static void run_range(void *context, int64_t index) {
  const ranges *self = context;
  unsigned mode = denormals_flush();
  self->task(self->context, index * self->grain, MINIMUM((index + 1) * self->grain, self->count));
  denormals_restore(mode);
}

void tensor_step_share(const tensor_step *self, int64_t count, int64_t grain, range_task *task,
                       void *context) {
  ranges all = {count, grain, task, context};
  pool_run(self->threads, (count + grain - 1) / grain, run_range, &all);
}
