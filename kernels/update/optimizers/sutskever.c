// SGD with the rate inside the momentum: m ← γm + η(g + λw); w ← w − m.
#include "kernels/update/optimizer.h"

typedef struct sutskever_options {
  double lr, momentum, weight_decay;
  bool maximize;
} sutskever_options;

static const key keys[] = {
    AMOUNT_KEY(sutskever_options, lr, "1e-3"),
    AMOUNT_KEY(sutskever_options, momentum, "0"),
    AMOUNT_KEY(sutskever_options, weight_decay, "0"),
    FLAG_KEY(sutskever_options, maximize, "false"),
    {0},
};

static bool describe(const void *options, const layout_tensor *tensor, moment_names *names,
                     status *error) {
  (void)options, (void)tensor, (void)error;
  names->of[MOMENT_FIRST] = "momentum_buffer";
  return true;
}

static step_rule rule(const void *options, update_counters *counters) {
  const sutskever_options *self = options;
  return (step_rule){.maximize = self->maximize,
                     .has_momentum = true,
                     .coupled_decay = (float)self->weight_decay,
                     .first = {(float)self->momentum, (float)counters->last_rate},
                     .weight_keep = 1,
                     .from_first = 1};
}

const optimizer optimizer_sutskever = {.name = "sutskever",
                                       .keys = keys,
                                       .options_size = sizeof(sutskever_options),
                                       .describe = describe,
                                       .rule = rule};
