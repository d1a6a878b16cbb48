// torch.optim.NAdam.
#include <math.h>

#include "kernels/update/optimizers/adam.h"

enum { MU_PRODUCT };  // in update_counters.scalars

typedef struct nadam_options {
  adam_options adam;
  double momentum_decay;
} nadam_options;

static const key keys[] = {
    ADAM_KEYS("2e-3", "0", "false"),
    AMOUNT_KEY(nadam_options, momentum_decay, "4e-3"),
    {0},
};

static bool describe(const void *options, const layout_tensor *tensor, moment_names *names,
                     status *error) {
  names->of[MOMENT_UPDATE] = LAST_UPDATE_NAME;
  return adam_describe(options, tensor, names, error);
}

static double momentum_at(const nadam_options *self, uint64_t step) {
  return self->adam.betas[0] * (1 - 0.5 * pow(0.96, (double)step * self->momentum_decay));
}

static step_rule rule(const void *options, update_counters *counters) {
  double mu = momentum_at(options, counters->steps);
  double next_mu = momentum_at(options, counters->steps + 1);
  double product = mu * (counters->steps == 1 ? 1 : counters->scalars[MU_PRODUCT]);
  counters->scalars[MU_PRODUCT] = product;
  double rate = counters->last_rate * adam_root_correction(options, counters->steps);
  step_rule next = adam_rule(options, counters);
  next.from_gradient = (float)(rate * (1 - mu) / (1 - product));
  next.from_first = (float)(rate * next_mu / (1 - product * next_mu));
  return next;
}

const optimizer optimizer_nadam = {.name = "nadam",
                                   .keys = keys,
                                   .options_size = sizeof(nadam_options),
                                   .describe = describe,
                                   .rule = rule};
