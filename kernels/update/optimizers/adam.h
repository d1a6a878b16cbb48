// What Adam's relatives share with it.
#ifndef KERNELS_UPDATE_OPTIMIZERS_ADAM_H
#define KERNELS_UPDATE_OPTIMIZERS_ADAM_H

#include "kernels/update/optimizer.h"

typedef struct adam_options {
  double lr, betas[2], eps, weight_decay;
  bool decoupled_weight_decay, maximize, amsgrad;
} adam_options;

// For options that start with an adam_options.
#define ADAM_KEYS(default_lr, default_decay, default_decoupled)                              \
  AMOUNT_KEY(adam_options, lr, default_lr),                                                  \
      {"betas", KEY_PAIR, offsetof(adam_options, betas), "[0.9, 0.999]", .range = "[0, 1)"}, \
      AMOUNT_KEY(adam_options, eps, "1e-8"),                                                 \
      AMOUNT_KEY(adam_options, weight_decay, default_decay),                                 \
      FLAG_KEY(adam_options, decoupled_weight_decay, default_decoupled),                     \
      FLAG_KEY(adam_options, maximize, "false")

bool adam_describe(const void *options, const layout_tensor *tensor, moment_names *names,
                   status *error);

// The second moment's bias correction c: x / (√v / c + eps) is c·x / (√v + c·eps).
double adam_root_correction(const adam_options *self, uint64_t steps);

step_rule adam_rule(const void *options, update_counters *counters);

#endif
