#include "kernels/update/plan.h"

#include <stdlib.h>

#include "services/base/memory.h"

static bool assign_tensors(update_plan *plan, size_t index, const json_t *names, status *error) {
  bool listed = json_is_array(names);
  for (size_t i = 0; i < json_array_size(names); i++) {
    const char *name = json_string_value(json_array_get(names, i));
    if (!name) {
      listed = false;
      break;
    }
    const layout_tensor *tensor = layout_find(plan->tensors, name);
    if (!tensor) {
      return status_fail(error, STATUS_INVALID,
                         "optimizer.groups[%zu].tensors names '%s', but there is no such tensor",
                         index, name);
    }
    planned_tensor *planned = &plan->planned[tensor - plan->tensors->tensors];
    if (planned->group != plan->listed_groups) {
      return status_fail(
          error, STATUS_INVALID,
          "optimizer.groups[%zu].tensors names '%s', which is in groups[%zu] already", index, name,
          planned->group);
    }
    planned->group = index;
  }
  return listed || status_fail(error, STATUS_INVALID,
                               "optimizer.groups[%zu].tensors must be a list of names", index);
}

static bool read_groups(update_plan *plan, const json_t *settings, status *error) {
  const json_t *list = keys_lookup(settings, "groups");
  size_t rest = plan->listed_groups = json_array_size(list);
  plan->groups = memory_new(group, rest + 1);
  if (!group_read_outer(&plan->groups[rest], settings, error)) return false;
  if (list && !json_is_array(list)) {
    return status_fail(error, STATUS_INVALID, "optimizer.groups must be a list");
  }
  for (size_t i = 0; i < plan->tensors->count; i++) plan->planned[i].group = rest;
  for (size_t i = 0; i < rest; i++) {
    if (!group_read_listed(&plan->groups[i], settings, i, error) ||
        !assign_tensors(plan, i, keys_lookup(json_array_get(list, i), "tensors"), error)) {
      return false;
    }
  }
  for (size_t i = 0; i < plan->tensors->count; i++)
    plan->has_rest |= plan->planned[i].group == rest;
  return true;
}

static bool add_gap_moments(const group *owner, moment_names *names, status *error) {
  if (!owner->method->has_gap_rule) {
    return status_fail(
        error, STATUS_INVALID,
        "gap_aware has no rule for optimizer.type %s; it has for sgd, adam and adamw",
        owner->method->name);
  }
  names->of[MOMENT_GAP] = "gap_avg_sq";
  // The penalty scales decoupled decay too, so the moments no longer tell the last step.
  update_counters probe = {.steps = 1, .last_rate = 1};
  if (owner->method->rule(owner->options, &probe).weight_keep != 1) {
    names->of[MOMENT_UPDATE] = LAST_UPDATE_NAME;
  }
  return true;
}

static bool name_moments(update_plan *plan, bool gap_aware, status *error) {
  for (size_t i = 0; i < plan->tensors->count; i++) {
    const group *owner = plan_group(plan, i);
    moment_names *names = &plan->planned[i].names;
    if (owner->frozen) continue;
    if (!owner->method->describe(owner->options, &plan->tensors->tensors[i], names, error)) {
      return false;
    }
    if (gap_aware && !add_gap_moments(owner, names, error)) return false;
  }
  return true;
}

static tensor_shape moment_shape(tensor_shape shape, moment_kind kind) {
  if (kind < MOMENT_ROWS) return shape;
  shape.rank--;
  if (kind == MOMENT_COLUMNS) shape.sizes[shape.rank - 1] = shape.sizes[shape.rank];
  shape.sizes[shape.rank] = 0;
  return shape;
}

int64_t plan_moment_elements(const update_plan *plan, size_t tensor, moment_kind kind) {
  tensor_shape shape = moment_shape(plan->tensors->tensors[tensor].shape, kind);
  int64_t elements = 1;
  if (kind < MOMENT_ROWS) return plan->tensors->tensors[tensor].elements;
  for (int axis = 0; axis < shape.rank; axis++) elements *= shape.sizes[axis];
  return elements;
}

// Moments of one kind lie end to end, so that a pass over small tensors reads long runs. This order
// is part of the stored format.
static void place_moments(update_plan *plan) {
  for (moment_kind kind = 0; kind < MOMENT_COUNT; kind++) {
    for (size_t i = 0; i < plan->tensors->count; i++) {
      if (!plan->planned[i].names.of[kind]) continue;
      plan->planned[i].offsets[kind] = plan->moment_elements;
      plan->moment_elements += plan_moment_elements(plan, i, kind);
    }
  }
}

update_plan *update_plan_create(const layout *tensors, const update_settings *settings,
                                status *error) {
  update_plan *plan = memory_new(update_plan, 1);
  plan->tensors = tensors;
  plan->planned = memory_new(planned_tensor, tensors->count);
  plan->offsets = memory_new(int64_t, tensors->count + 1);
  for (size_t i = 0; i < tensors->count; i++) {
    plan->offsets[i + 1] = plan->offsets[i] + tensors->tensors[i].elements;
  }
  if (read_groups(plan, settings->optimizer, error) &&
      name_moments(plan, settings->gap_aware, error)) {
    plan->schedule = rate_schedule_create(settings->schedule, error);
  }
  if (!plan->schedule) {
    update_plan_destroy(plan);
    return NULL;
  }
  place_moments(plan);
  return plan;
}

void update_plan_destroy(update_plan *plan) {
  if (!plan) return;
  for (size_t i = 0; i <= plan->listed_groups; i++) group_clear(&plan->groups[i]);
  rate_schedule_destroy(plan->schedule);
  free(plan->groups);
  free(plan->offsets);
  free(plan->planned);
  free(plan);
}

size_t update_group_count(const update_plan *plan) { return plan->listed_groups + plan->has_rest; }

double update_rate(const update_plan *plan, size_t group_index, uint64_t version) {
  return plan->groups[group_index].rate * rate_schedule_at(plan->schedule, version);
}

int64_t update_moment_elements(const update_plan *plan) { return plan->moment_elements; }

bool update_find_moment(const update_plan *plan, size_t tensor, size_t index,
                        update_moment *moment) {
  const planned_tensor *planned = &plan->planned[tensor];
  for (moment_kind kind = 0; kind < MOMENT_COUNT; kind++) {
    if (!planned->names.of[kind] || index-- > 0) continue;
    *moment = (update_moment){.name = planned->names.of[kind],
                              .shape = moment_shape(plan->tensors->tensors[tensor].shape, kind),
                              .offset = planned->offsets[kind],
                              .elements = plan_moment_elements(plan, tensor, kind)};
    return true;
  }
  return false;
}

tensor_arrays plan_arrays(const update_plan *plan, const update_state *state, size_t tensor) {
  const planned_tensor *planned = &plan->planned[tensor];
  tensor_arrays arrays = {.weights = state->weights + plan->offsets[tensor]};
  for (moment_kind kind = 0; kind < MOMENT_COUNT; kind++) {
    if (planned->names.of[kind]) arrays.moments[kind] = state->moments + planned->offsets[kind];
  }
  return arrays;
}
