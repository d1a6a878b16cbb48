// torch.optim.Adam and AdamW, which differ only in their defaults.
#include "kernels/update/optimizers/adam.h"

#include <math.h>

static const key adam_keys[] = {
    ADAM_KEYS("1e-3", "0", "false"),
    FLAG_KEY(adam_options, amsgrad, "false"),
    {0},
};

static const key adamw_keys[] = {
    ADAM_KEYS("1e-3", "0.01", "true"),
    FLAG_KEY(adam_options, amsgrad, "false"),
    {0},
};

bool adam_describe(const void *options, const layout_tensor *tensor, moment_names *names,
                   status *error) {
  (void)tensor, (void)error;
  const adam_options *self = options;
  names->of[MOMENT_FIRST] = "exp_avg";
  names->of[MOMENT_SECOND] = "exp_avg_sq";
  if (self->amsgrad) names->of[MOMENT_PEAK] = "max_exp_avg_sq";
  return true;
}

double adam_root_correction(const adam_options *self, uint64_t steps) {
  return sqrt(1 - pow(self->betas[1], (double)steps));
}

step_rule adam_rule(const void *options, update_counters *counters) {
  const adam_options *self = options;
  double rate = counters->last_rate, steps = (double)counters->steps;
  double correction = adam_root_correction(self, counters->steps);
  bool decoupled = self->decoupled_weight_decay;
  return (step_rule){
      .maximize = self->maximize,
      .has_momentum = true,
      .adaptive = true,
      .coupled_decay = decoupled ? 0 : (float)self->weight_decay,
      .first = running_mean_of(self->betas[0]),
      .second = running_mean_of(self->betas[1]),
      .eps = (float)(self->eps * correction),
      .weight_keep = decoupled ? (float)(1 - rate * self->weight_decay) : 1,
      .from_first = (float)(rate * correction / (1 - pow(self->betas[0], steps))),
      .gap = {GAP_OF_UPDATE, running_mean_of(self->betas[1]), 1, (float)self->eps},
  };
}

const optimizer optimizer_adam = {.name = "adam",
                                  .keys = adam_keys,
                                  .options_size = sizeof(adam_options),
                                  .has_gap_rule = true,
                                  .describe = adam_describe,
                                  .rule = adam_rule};

const optimizer optimizer_adamw = {.name = "adamw",
                                   .keys = adamw_keys,
                                   .options_size = sizeof(adam_options),
                                   .has_gap_rule = true,
                                   .describe = adam_describe,
                                   .rule = adam_rule};
