#include "kernels/update/forecast.h"

#include <assert.h>
#include <math.h>

#define SERIES_TOLERANCE 0x1p-20  // relative to the predicted move, which is small beside w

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

static step_rule last_rule(const forecast_origin *origin) {
  const group *owner = plan_group(origin->plan, origin->tensor);
  update_counters counters = origin->counters;
  return owner->method->rule(owner->options, &counters);
}

// Adds the Chebyshev series of amount / (1 + δx) on [0, 1], which is geometric:
// 1 / (1 + δx) = (1 + 2·Σ (−ρ)ʲ·Tⱼ(2x − 1)) / s, with s = √(1 + δ) and ρ = (s − 1) / (s + 1).
static void add_fraction(double series[FORECAST_MAX_TERMS + 1], double amount, double delta) {
  double s = sqrt(1 + delta), term = amount / s;
  series[0] += term;
  for (int j = 1; j <= FORECAST_MAX_TERMS; j++) {
    term *= (1 - s) / (1 + s);
    series[j] += 2 * term;
  }
}

// Cuts the series where the rest is within the tolerance, and rewrites it in powers of z. False
// if it falls too slowly for that.
static bool set_polynomial(forecast *self, const double series[FORECAST_MAX_TERMS + 1]) {
  int count = 1;
  while (!(fabs(series[count]) <= SERIES_TOLERANCE * fabs(series[0]))) {
    if (++count > FORECAST_MAX_TERMS) return false;
  }
  double powers[FORECAST_MAX_TERMS] = {0};
  for (int j = 0; j < count; j++) {
    double term = j % 2 ? -series[j] : series[j];  // times the coefficient of xⁱ in Tⱼ(2x − 1)
    for (int i = 0; i <= j; i++) {
      powers[i] += term;
      term *= -2.0 * (j + i) * (j - i) / ((i + 1) * (2 * i + 1));
    }
  }
  double unit = step_rule_unit(&self->last);
  for (int i = 0; i < count; i++) {
    self->polynomial[i] = (float)(powers[i] * pow(self->last.eps / unit, i) / unit);
  }
  self->count = count;
  return true;
}

// With no gradient at all, steps only scale w and m, and add up. Each has an eps of its own,
// though. If that is (1 + δ) times the last step's, it divides by (√v + eps)·(1 + δx), where
// x = eps / (√v + eps) lies in [0, 1].
static bool fold(forecast *self, const step_rule *rules, int count) {
  double series[FORECAST_MAX_TERMS + 1] = {0};
  double momentum = 1, weight = 1;
  for (const step_rule *rule = rules; rule < rules + count; rule++) {
    if (rule->coupled_decay != 0 || (rule->eps == 0) != (self->last.eps == 0)) return false;
    momentum *= rule->first.keep;
    weight *= rule->weight_keep;
    for (int j = 0; j <= FORECAST_MAX_TERMS; j++) series[j] *= rule->weight_keep;
    double delta = rule->eps == 0 ? 0 : (double)rule->eps / self->last.eps - 1;
    add_fraction(series, rule->from_first * momentum, delta);
  }
  self->weight = (float)weight;
  return !self->last.has_momentum || set_polynomial(self, series);
}

static forecast make_msnag(const forecast_origin *origin, int ahead, step_rule *rules) {
  const group *owner = plan_group(origin->plan, origin->tensor);
  assert(!owner->method->step);
  update_counters counters = origin->counters;
  for (int k = 0; k < ahead; k++) {
    rules[k] = forecast_advance(owner, &counters, forecast_rate(origin, k));
  }
  forecast folded = {FORECAST_FOLDED, last_rule(origin)};
  if (!origin->pending && fold(&folded, rules, ahead)) return folded;
  return (forecast){FORECAST_REPLAY, folded.last, .count = ahead, .rules = rules};
}

static forecast make_linear(const forecast_origin *origin, int ahead) {
  const forecast itself = {FORECAST_ITSELF};
  double last_rate = origin->counters.last_rate, repeats = 0;
  if (last_rate == 0) return itself;
  for (int k = 0; k < ahead; k++) repeats += forecast_rate(origin, k) / last_rate;
  if (origin->plan->planned[origin->tensor].names.of[MOMENT_UPDATE]) {
    return (forecast){FORECAST_FOLDED, .weight = 1, .update = (float)repeats};
  }
  // The last step was w = keep·w' − d, with d known from the moments. So u = (w + d) / keep − w.
  step_rule last = last_rule(origin);
  double keep = last.weight_keep;
  if (keep == 0) return itself;
  return (forecast){
      FORECAST_FOLDED, last, .weight = (float)(1 - repeats * (1 / keep - 1)),
      .polynomial = {(float)(repeats * last.from_first / keep / step_rule_unit(&last))},
      .count = 1};
}

forecast forecast_make(const forecast_origin *origin, const update_output *output,
                       step_rule *room) {
  assert(output->ahead >= 0 && output->ahead <= UPDATE_MAX_AHEAD);
  if (output->ahead == 0 || !origin->counters.stepped_last) return (forecast){FORECAST_ITSELF};
  return output->predictor == PREDICT_MSNAG ? make_msnag(origin, output->ahead, room)
                                            : make_linear(origin, output->ahead);
}
