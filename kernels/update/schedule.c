#include "kernels/update/schedule.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/update/update.h"
#include "services/base/keys.h"
#include "services/base/memory.h"

#define PREFIX "lr_schedule."

typedef enum schedule_type { CONSTANT, LINEAR, COSINE, MULTISTEP, INVERSE_SQRT, WSD } schedule_type;
static const char *const types[] = {"constant",     "linear", "cosine", "multistep",
                                    "inverse_sqrt", "wsd",    NULL};
enum { TYPES_WITH_END = 1 << LINEAR | 1 << COSINE | 1 << WSD };

typedef enum decay_shape { SHAPE_LINEAR, SHAPE_COSINE, SHAPE_ROOT } decay_shape;
static const char *const shapes[] = {"linear", "cosine", "1-sqrt", NULL};

struct rate_schedule {
  schedule_type type;
  int64_t warmup_steps, total_steps, decay_steps, timescale, every;
  decay_shape decay_type;
  double floor, gamma;
  json_t *milestones;  // its own copy
};

#define FIELD(name, type) #name, type, .offset = offsetof(rate_schedule, name)
static const key keys[] = {
    {FIELD(type, KEY_CHOICE), .fallback = "constant", .choices = types},
    {FIELD(warmup_steps, KEY_INTEGER), .fallback = "0", .range = "[0, inf)"},
    {FIELD(total_steps, KEY_INTEGER), .range = "[0, inf)"},
    {FIELD(floor, KEY_NUMBER), .fallback = "0", .range = "[0, 1]"},
    {FIELD(milestones, KEY_TREE)},
    {FIELD(gamma, KEY_NUMBER), .fallback = "0.1", .range = "[0, inf)"},
    {FIELD(timescale, KEY_INTEGER), .range = "[1, inf)"},
    {FIELD(decay_steps, KEY_INTEGER), .range = "[0, inf)"},
    {FIELD(decay_type, KEY_CHOICE), .fallback = "cosine", .choices = shapes},
    {FIELD(every, KEY_INTEGER), .fallback = "1", .range = "[1, inf)"},
    {0},
};

// The keys that only some types use, with a bit for each of those.
static const struct {
  const char *name;
  unsigned types;
} special_keys[] = {
    {"floor", TYPES_WITH_END},        {"milestones", 1 << MULTISTEP}, {"gamma", 1 << MULTISTEP},
    {"timescale", 1 << INVERSE_SQRT}, {"decay_steps", 1 << WSD},      {"decay_type", 1 << WSD},
};

static bool has_end(int type) { return TYPES_WITH_END >> type & 1; }

bool update_schedule_has_end(const json_t *schedule) {
  const char *name = json_string_value(keys_lookup(schedule, "type"));
  for (int type = 0; name && types[type]; type++) {
    if (!strcmp(types[type], name)) return has_end(type);
  }
  return false;
}

static bool are_steps(const json_t *list) {
  for (size_t i = 0; i < json_array_size(list); i++) {
    const json_t *entry = json_array_get(list, i);
    double step = json_number_value(entry);
    if (!json_is_number(entry) || step < 0 || step != floor(step)) return false;
  }
  return json_is_array(list);
}

static bool check(const rate_schedule *self, const json_t *settings, status *error) {
  const char *type = types[self->type];
  for (size_t i = 0; i < ARRAY_LENGTH(special_keys); i++) {
    const char *name = special_keys[i].name;
    if (!keys_lookup(settings, name) || special_keys[i].types >> self->type & 1) continue;
    return status_fail(error, STATUS_INVALID, PREFIX "%s does not apply to the type %s", name,
                       type);
  }
  if (has_end(self->type) && self->total_steps < 0) {
    return status_fail(error, STATUS_INVALID, PREFIX "total_steps is required for the type %s",
                       type);
  }
  if (self->type == MULTISTEP && !are_steps(self->milestones)) {
    return status_fail(error, STATUS_INVALID, PREFIX "milestones must be a list of step numbers");
  }
  if (self->type == WSD && self->decay_steps > self->total_steps) {
    return status_fail(error, STATUS_INVALID, PREFIX "decay_steps is more than total_steps");
  }
  return true;
}

rate_schedule *rate_schedule_create(const json_t *settings, status *error) {
  rate_schedule self = {0};
  if (!keys_read(keys, settings, PREFIX, &self, error) || !check(&self, settings, error)) {
    return NULL;
  }
  if (self.timescale < 0) self.timescale = self.warmup_steps ? self.warmup_steps : 10000;
  if (self.type == WSD && self.decay_steps < 0) self.decay_steps = self.total_steps / 10;
  if (self.type == LINEAR || self.type == COSINE) {
    self.decay_steps = self.total_steps;
    self.decay_type = self.type == LINEAR ? SHAPE_LINEAR : SHAPE_COSINE;
  }
  self.milestones = json_deep_copy(self.milestones);
  return memory_copy(&self, sizeof self);
}

void rate_schedule_destroy(rate_schedule *self) {
  if (self) json_decref(self->milestones);
  free(self);
}

// From 1 down to the floor over the last decay_steps, or over what the warm-up leaves of them.
static double decay_at(const rate_schedule *self, double step) {
  double end = (double)self->total_steps;
  double begin = (double)MAXIMUM(self->warmup_steps, self->total_steps - self->decay_steps);
  if (step >= end) return self->floor;
  if (step < begin) return 1;
  double progress = (step - begin) / (end - begin);
  double left = 1 - progress;
  if (self->decay_type == SHAPE_COSINE) left = 0.5 * (1 + cos(M_PI * progress));
  if (self->decay_type == SHAPE_ROOT) left = 1 - sqrt(progress);
  return self->floor + (1 - self->floor) * left;
}

double rate_schedule_at(const rate_schedule *self, uint64_t version) {
  double step = (double)version, warmup = (double)self->warmup_steps;
  if (step < warmup) return step / warmup;
  uint64_t period = version / (uint64_t)self->every;
  step = fmax((double)period * (double)self->every, warmup);
  if (has_end(self->type)) return decay_at(self, step);
  if (self->type == INVERSE_SQRT) return 1 / sqrt(1 + (step - warmup) / (double)self->timescale);
  double multiplier = 1;
  for (size_t i = 0; i < json_array_size(self->milestones); i++) {
    if ((double)period >= json_number_value(json_array_get(self->milestones, i)))
      multiplier *= self->gamma;
  }
  return multiplier;
}
