// A parameter group: one optimizer with its options.
#ifndef KERNELS_UPDATE_GROUP_H
#define KERNELS_UPDATE_GROUP_H

#include "kernels/update/optimizer.h"

// Starts as {0}.
typedef struct group {
  const optimizer *method;
  void *options;
  bool frozen;
  double rate;    // before the schedule
  bool own_rate;  // the optimizer chooses it, and rates that come with a step do not apply
} group;

// Reads the outer optimizer settings, apart from their "groups".
bool group_read_outer(group *self, const json_t *settings, status *error);

// Reads entry `index` of "groups", apart from its "tensors".
bool group_read_listed(group *self, const json_t *settings, size_t index, status *error);

void group_clear(group *self);

#endif
