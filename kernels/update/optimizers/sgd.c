// torch.optim.SGD.
#include <math.h>

#include "kernels/update/optimizer.h"

// The mean square that gap-aware steps keep.
#define GAP_BETA 0.999
#define GAP_EPS 1e-8

typedef struct sgd_options {
  double lr, momentum, dampening, weight_decay;
  bool nesterov, maximize;
} sgd_options;

static const key keys[] = {
    AMOUNT_KEY(sgd_options, lr, "1e-3"),
    AMOUNT_KEY(sgd_options, momentum, "0"),
    {"dampening", KEY_NUMBER, offsetof(sgd_options, dampening), .fallback = "0"},
    AMOUNT_KEY(sgd_options, weight_decay, "0"),
    FLAG_KEY(sgd_options, nesterov, "false"),
    FLAG_KEY(sgd_options, maximize, "false"),
    {0},
};

static bool prepare(void *options, const char *prefix, status *error) {
  const sgd_options *self = options;
  if (!self->nesterov || (self->momentum > 0 && self->dampening == 0)) return true;
  return status_fail(error, STATUS_INVALID, "%snesterov needs a momentum above 0 and no dampening",
                     prefix);
}

static bool describe(const void *options, const layout_tensor *tensor, moment_names *names,
                     status *error) {
  (void)tensor, (void)error;
  const sgd_options *self = options;
  if (self->momentum != 0) names->of[MOMENT_FIRST] = "momentum_buffer";
  if (self->momentum == 0 || self->nesterov) names->of[MOMENT_UPDATE] = LAST_UPDATE_NAME;
  return true;
}

static step_rule rule(const void *options, update_counters *counters) {
  const sgd_options *self = options;
  double rate = counters->last_rate, highest = counters->highest_rate;
  double gap_correction = 1 - pow(GAP_BETA, (double)counters->steps);
  step_rule next = {
      .maximize = self->maximize,
      .has_momentum = self->momentum != 0,
      .coupled_decay = (float)self->weight_decay,
      .first = {(float)self->momentum, (float)(1 - self->dampening)},
      .weight_keep = 1,
      .from_first = (float)(self->nesterov ? rate * self->momentum : rate),
      .from_gradient = self->nesterov || self->momentum == 0 ? (float)rate : 0,
      .gap = {GAP_OF_MOMENTUM, running_mean_of(GAP_BETA), (float)(highest / sqrt(gap_correction)),
              (float)(highest * GAP_EPS), (float)rate},
  };
  if (counters->steps == 1) next.first = (running_mean){0, 1};  // the first is not dampened
  return next;
}

const optimizer optimizer_sgd = {.name = "sgd",
                                 .keys = keys,
                                 .options_size = sizeof(sgd_options),
                                 .has_gap_rule = true,
                                 .prepare = prepare,
                                 .describe = describe,
                                 .rule = rule};
