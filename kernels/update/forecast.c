#include "kernels/update/forecast.h"

#include <assert.h>
#include <math.h>

step_rule forecast_advance(const group *owner, update_counters *counters, double rate) {
  counters->steps++;
  counters->stepped_last = 1;
  counters->last_rate = rate;
  counters->highest_rate = fmax(counters->highest_rate, rate);
  return owner->method->rule(owner->options, counters);
}

double forecast_rate(const forecast_origin *origin, int steps) {
  const update_plan *plan = origin->plan;
  size_t index = plan->planned[origin->tensor].group;
  uint64_t last = origin->version - (origin->version > 0), coming = origin->version + steps;
  double given = origin->counters.last_rate;
  if (given == update_rate(plan, index, last)) return update_rate(plan, index, coming);
  double multiplier = rate_schedule_at(plan->schedule, last);
  return multiplier > 0 ? given * rate_schedule_at(plan->schedule, coming) / multiplier : given;
}

// A term of a series: amount·m / divisor(v), rewritten to divide by √v + eps.
static step_rule series_term(step_rule rule, double amount) {
  double scale = rule.adaptive ? rule.divisor.scale : 1;
  rule.from_first = (float)(amount / scale);
  rule.divisor = (root_divisor){1, (float)(rule.divisor.eps / scale)};
  return rule;
}

// With no gradient at all, the steps only scale w and m, and add up. Steps with equal divisors
// share a term, so that once the bias correction has settled one division serves them all.
static forecast fold(step_rule *rules, int count) {
  double amounts[UPDATE_MAX_AHEAD];
  double momentum = 1, weight = 1;
  for (int k = 0; k < count; k++) {
    momentum *= rules[k].first.keep;
    amounts[k] = rules[k].from_first * momentum;
  }
  for (int k = count - 1; k >= 0; k--) {
    amounts[k] *= weight;
    weight *= rules[k].weight_keep;
  }
  int terms = 0;
  double amount = 0;
  for (int k = 0; k < count && rules[k].has_momentum; k++) {
    amount += amounts[k];
    if (k + 1 < count && rules[k + 1].divisor.scale == rules[k].divisor.scale &&
        rules[k + 1].divisor.eps == rules[k].divisor.eps) {
      continue;
    }
    rules[terms++] = series_term(rules[k], amount);
    amount = 0;
  }
  return (forecast){FORECAST_SERIES, .weight = (float)weight, .count = terms, .rules = rules};
}

static forecast make_msnag(const forecast_origin *origin, int ahead, step_rule *rules) {
  const group *owner = plan_group(origin->plan, origin->tensor);
  assert(!owner->method->step);
  update_counters counters = origin->counters;
  bool has_gradient = origin->pending;
  for (int k = 0; k < ahead; k++) {
    rules[k] = forecast_advance(owner, &counters, forecast_rate(origin, k));
    has_gradient |= rules[k].coupled_decay != 0;
  }
  if (has_gradient) return (forecast){FORECAST_REPLAY, .count = ahead, .rules = rules};
  return fold(rules, ahead);
}

static forecast make_linear(const forecast_origin *origin, int ahead, step_rule *term) {
  const forecast itself = {FORECAST_ITSELF};
  update_counters counters = origin->counters;
  if (counters.last_rate == 0) return itself;
  double repeats = 0;
  for (int k = 0; k < ahead; k++) repeats += forecast_rate(origin, k) / counters.last_rate;
  if (origin->plan->planned[origin->tensor].names.of[MOMENT_UPDATE]) {
    return (forecast){FORECAST_SERIES, .weight = 1, .update = (float)repeats};
  }
  // The last step was w = keep·w' − d, with d known from the moments. So u = (w + d) / keep − w.
  const group *owner = plan_group(origin->plan, origin->tensor);
  step_rule last = owner->method->rule(owner->options, &counters);
  double keep = last.weight_keep;
  if (keep == 0) return itself;
  *term = series_term(last, repeats * last.from_first / keep);
  return (forecast){FORECAST_SERIES, .weight = (float)(1 - repeats * (1 / keep - 1)), .count = 1,
                    .rules = term};
}

forecast forecast_make(const forecast_origin *origin, const update_output *output,
                       step_rule *room) {
  assert(output->ahead >= 0 && output->ahead <= UPDATE_MAX_AHEAD);
  if (output->ahead == 0 || !origin->counters.stepped_last) return (forecast){FORECAST_ITSELF};
  return output->predictor == PREDICT_MSNAG ? make_msnag(origin, output->ahead, room)
                                            : make_linear(origin, output->ahead, room);
}
