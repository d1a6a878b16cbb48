#include "kernels/update/whole.h"

#include "kernels/update/accelerator.h"
#include "kernels/update/forecast.h"
#include "kernels/update/loops.h"

static bool is_replayed(const update_output *output) {
  return output->predictor == PREDICT_MSNAG && output->ahead > 0;
}

// A replay keeps its own weights and first moment, at the start of the scratch memory.
static size_t copy_bytes(const update_step_args *args, const layout_tensor *tensor) {
  for (size_t i = 0; i < args->output_count; i++) {
    if (is_replayed(&args->outputs[i]))
      return accelerator_round(2 * (size_t)tensor->elements * sizeof(float));
  }
  return 0;
}

size_t whole_scratch_bytes(const update_plan *plan, const update_step_args *args, size_t tensor) {
  const layout_tensor *described = &plan->tensors->tensors[tensor];
  return copy_bytes(args, described) +
         plan_group(plan, tensor)->method->scratch_bytes(described, args->offload.unit);
}

// Takes `ahead` steps from step.from into `copy`, and returns the arrays that they lead to.
static tensor_arrays replay(tensor_step step, const forecast_origin *origin, int ahead,
                            float *copy) {
  const group *owner = plan_group(origin->plan, origin->tensor);
  update_counters counters = origin->counters;
  step.counters = &counters;
  step.predicting = true;
  step.to = (tensor_arrays){.weights = copy};
  if (step.from.moments[MOMENT_FIRST]) step.to.moments[MOMENT_FIRST] = copy + step.tensor->elements;
  for (int k = 0; k < ahead; k++) {
    forecast_advance(owner, &counters, forecast_rate(origin, k));
    owner->method->step(&step);
    step.from.weights = step.to.weights;
    step.from.moments[MOMENT_FIRST] = step.to.moments[MOMENT_FIRST];
    step.gradient = NULL;
  }
  return step.from;
}

typedef struct writing {
  tensor_arrays from;
  elementwise_output output;
  bool stream;
} writing;

static elementwise_job writing_job(const writing *self, int64_t first, int64_t end) {
  elementwise_job job = {.count = end - first,
                         .from = tensor_arrays_from(&self->from, first),
                         .stream = self->stream,
                         .output_count = 1,
                         .outputs = {self->output}};
  job.outputs->data = element_at(self->output.data, self->output.type, first);
  return job;
}

static void write_block(void *context, int64_t first, int64_t end) {
  elementwise_job job = writing_job(context, first, end);
  elementwise_run(&job);
}

static void write_output(const tensor_step *step, const forecast_origin *origin,
                         const update_output *output, void *place, float *copy) {
  forecast prediction = {FORECAST_ITSELF};
  writing self = {.from = step->from,
                  .output = {place, output->type, &prediction},
                  .stream = origin->plan->tensors->elements >= STREAMING_ELEMENTS};
  if (is_replayed(output)) {
    self.from = replay(*step, origin, output->ahead, copy);
  } else {
    prediction = forecast_make(origin, output, NULL);
  }
  if (step->unit) {
    elementwise_job job = writing_job(&self, 0, step->tensor->elements);
    step->unit->table->elementwise(step->unit, &job);
  } else {
    tensor_step_share(step, step->tensor->elements, BLOCK_ELEMENTS, write_block, &self);
  }
}

void whole_run(pool *threads, const pass *work, size_t tensor, const elementwise_job *places,
               void *scratch) {
  const update_plan *plan = work->plan;
  const update_step_args *args = work->args;
  const group *owner = plan_group(plan, tensor);
  const layout_tensor *described = &plan->tensors->tensors[tensor];
  tensor_step step = {.threads = threads,
                      .unit = args->offload.unit,
                      .options = owner->options,
                      .tensor = described,
                      .from = places->from,
                      .gradient = places->gradient,
                      .gradient_type = args->gradient.type,
                      .gradient_scale = (float)args->gradient_scale,
                      .scratch = (char *)scratch + copy_bytes(args, described)};
  forecast_origin origin = {plan, tensor, args->from->counters[tensor], args->from->version};
  if (args->to) {
    step.to = places->to;
    step.counters = &args->to->counters[tensor];
    owner->method->step(&step);
    step.from = step.to;
    step.gradient = NULL;
    origin.counters = *step.counters;
    origin.version++;
  }
  for (size_t i = 0; i < args->output_count; i++) {
    write_output(&step, &origin, &args->outputs[i], places->outputs[i].data, scratch);
  }
}
