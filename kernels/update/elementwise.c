#include "kernels/update/elementwise.h"

#include "kernels/update/pipeline.h"
#include "kernels/update/tile_step.h"

VECTOR_INLINE void step_tiles_as(const elementwise_job *job, int64_t start, int64_t end,
                                 bool gap_aware) {
  const step_rule rule = *job->rule;
  TILE_LOOP(index, count, 0, end - start, {
    place here = {job, start + index, count};
    state_tile x = step(here, &rule, gap_aware);
    for (size_t k = 0; k < job->output_count; k++) write_output(here, &job->outputs[k], x, false);
  });
}

static void step_tiles(const elementwise_job *job, int64_t start, int64_t end) {
  if (job->to.moments[MOMENT_GAP]) {
    step_tiles_as(job, start, end, true);
  } else {
    step_tiles_as(job, start, end, false);
  }
}

static void step_all(const elementwise_job *job) {
  int64_t head = job->output_count ? tile_head(job->outputs->data, job->outputs->type)
                                   : tile_head(job->to.weights, DTYPE_FP32);
  head = job->stream ? MINIMUM(head, job->count) : 0;
  int64_t piped = pipeline_fits(job) ? (job->count - head) / PAIR * PAIR : 0;
  step_tiles(job, 0, head);
  if (piped) pipeline_run(job, head, piped);
  step_tiles(job, head + piped, job->count);
}

static void predict_all(const elementwise_job *job, const elementwise_output *output) {
  TILE_LOOP(index, count, job->stream ? tile_head(output->data, output->type) : 0, job->count, {
    place here = {job, index, count};
    write_output(here, output, recall(here, output->prediction), true);
  });
}

void ISA_NAME(elementwise)(const elementwise_job *job) {
  if (job->rule) {
    step_all(job);
  } else {
    for (size_t k = 0; k < job->output_count; k++) predict_all(job, &job->outputs[k]);
  }
  if (job->stream) tile_finish_streams();
}
