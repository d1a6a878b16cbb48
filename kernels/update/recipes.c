#include "kernels/update/recipes.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/update/forecast.h"
#include "services/base/memory.h"

static bool same_counters(const update_counters *a, const update_counters *b) {
  return a->steps == b->steps && a->stepped_last == b->stepped_last &&
         a->last_rate == b->last_rate && a->highest_rate == b->highest_rate &&
         a->scalars[0] == b->scalars[0] && a->scalars[1] == b->scalars[1];
}

// Compares each tensor with the one before it in its group. Returns the number of recipes.
static size_t share(size_t *of_tensor, const update_plan *plan, const update_step_args *args) {
  const update_counters *counters = args->from->counters;
  size_t *after_latest = memory_new(size_t, plan->listed_groups + 1);  // 0 before the first
  size_t count = 0;
  for (size_t i = 0; i < plan->tensors->count; i++) {
    size_t *after = &after_latest[plan->planned[i].group];
    size_t latest = *after - 1;
    bool alike =
        *after > 0 && same_counters(&counters[i], &counters[latest]) &&
        !gradient_of(plan, &args->gradient, i) == !gradient_of(plan, &args->gradient, latest);
    of_tensor[i] = alike ? of_tensor[latest] : count++;
    *after = i + 1;
  }
  free(after_latest);
  return count;
}

// Where the gradient meets nothing but coefficients, they can take its scale, which saves a product
// an element. The square of an extreme scale would leave fp32's range.
static void absorb_scale(recipe *self, const moment_names *names) {
  step_rule *rule = &self->rule;
  float scale = rule->maximize ? -self->gradient_scale : self->gradient_scale;
  bool moderate = fabsf(scale) > 1e-10F && fabsf(scale) < 1e10F;
  if (!moderate || rule->coupled_decay != 0 || names->of[MOMENT_GAP]) return;
  rule->first.add *= scale;
  rule->second.add *= scale * scale;
  rule->from_gradient *= scale;
  rule->maximize = false;
  self->gradient_scale = 1;
}

static void fill(recipe *self, const update_plan *plan, const update_step_args *args,
                 size_t tensor) {
  const group *owner = plan_group(plan, tensor);
  size_t index = plan->planned[tensor].group;
  bool present = gradient_of(plan, &args->gradient, tensor) != NULL;
  *self = (recipe){.counters = args->from->counters[tensor],
                   .steps = args->to && present,
                   .gradient_scale = (float)args->gradient_scale};
  if (self->steps) {
    double rate = args->rates && !owner->own_rate ? args->rates[index]
                                                  : update_rate(plan, index, args->from->version);
    self->rule = forecast_advance(owner, &self->counters, rate);
    absorb_scale(self, &plan->planned[tensor].names);
  } else if (args->to || owner->frozen) {
    self->counters.stepped_last = 0;
  }
  self->whole = owner->method->step && self->counters.stepped_last;
  forecast_origin origin = {plan, tensor, self->counters, args->from->version + (args->to != NULL),
                            .pending = present && !args->to};
  step_rule *room = self->room;
  for (size_t i = 0; i < args->output_count && !self->whole; i++) {
    self->forecasts[i] = forecast_make(&origin, &args->outputs[i], room);
    room += forecast_room(&args->outputs[i]);
  }
}

bool recipes_make(recipes *self, const update_plan *plan, const update_step_args *args,
                  status *error) {
  *self =
      (recipes){.stride = sizeof(recipe), .of_tensor = memory_new(size_t, plan->tensors->count)};
  for (size_t i = 0; i < args->output_count; i++) {
    self->stride += (size_t)forecast_room(&args->outputs[i]) * sizeof(step_rule);
  }
  self->stride += -self->stride % _Alignof(recipe);
  self->memory = buffer_create(share(self->of_tensor, plan, args) * self->stride, error);
  if (!self->memory) return false;
  for (size_t i = 0, filled = 0; i < plan->tensors->count; i++) {
    if (self->of_tensor[i] < filled) continue;
    fill(recipes_for(self, i), plan, args, i);
    filled++;
  }
  return true;
}

void recipes_clear(recipes *self) {
  buffer_release(self->memory);
  free(self->of_tensor);
  *self = (recipes){0};
}
