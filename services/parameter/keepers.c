#include "services/parameter/keepers.h"

#include <stdlib.h>
#include <time.h>

#include "services/base/clock.h"
#include "services/base/memory.h"
#include "services/parameter/inventory.h"
#include "services/rpc/message.h"

static const double FORGET_SECONDS = 24 * 3600;

struct keeper {
  char *name, *problem;
  bool is_replica, has_left;
  double left_at;
  PbInventories *held;
};

static void drop(keepers *self, size_t index) {
  keeper *gone = self->members[index];
  self->members[index] = self->members[--self->count];
  rpc_free(gone->held);
  free(gone->problem);
  free(gone->name);
  free(gone);
}

// It needs the lock. Returns whether it dropped the last replica.
static bool drop_absent(keepers *self, double seconds) {
  bool has_dropped = false;
  bool has_replica = false;
  for (size_t i = self->count; i-- > 0;) {
    const keeper *each = self->members[i];
    bool is_gone = each->has_left && clock_seconds() - each->left_at >= seconds;
    has_replica |= each->is_replica && !is_gone;
    has_dropped |= is_gone;
    if (is_gone) drop(self, i);
  }
  return has_dropped && !has_replica;
}

void keepers_start(keepers *self) {
  if (lineage_is_followed(self->lineage))
    keepers_leave(self, keepers_join(self, "a replica", true));
}

void keepers_clear(keepers *self) {
  while (self->count) drop(self, 0);
  free((void *)self->members);
}

keeper *keepers_join(keepers *self, const char *name, bool is_replica) {
  keeper *member = memory_new(keeper, 1);
  *member = (keeper){memory_string(name), .is_replica = is_replica, .held = inventory_none()};
  pthread_mutex_lock(&self->lock);
  if (is_replica) drop_absent(self, 0);
  memory_append(self->members, self->count) = member;
  pthread_mutex_unlock(&self->lock);
  return member;
}

void keepers_leave(keepers *self, keeper *member) {
  keepers_report(self, member, NULL, "it is not connected");
  pthread_mutex_lock(&self->lock);
  member->has_left = true;
  member->left_at = clock_seconds();
  pthread_mutex_unlock(&self->lock);
}

void keepers_report(keepers *self, keeper *member, const PbInventories *held, const char *problem) {
  pthread_mutex_lock(&self->lock);
  if (held) {
    rpc_free(member->held);
    member->held = rpc_copy(held);
  }
  free(member->problem);
  member->problem = problem ? memory_string(problem) : NULL;
  pthread_mutex_unlock(&self->lock);
}

void keepers_expire(keepers *self) {
  pthread_mutex_lock(&self->lock);
  bool is_alone = drop_absent(self, FORGET_SECONDS);
  pthread_mutex_unlock(&self->lock);
  status harmless;  // the next start then expects one for another day
  if (is_alone) lineage_set_followed(self->lineage, false, &harmless);
}

static PbCopy *describe_copy(keepers *self, const keeper *member, const PbComponent *own) {
  const PbInventory *held = inventory_find(member->held, own->name);
  PbCopy message = PB_COPY__INIT;
  message.holder = member->name;
  if (held) message.problem = held->problem;
  if (held && held->n_commits) {
    message.exists = lineage_covers(self->lineage, own->name, origin_from_message(held->newest));
    if (!message.exists) message.problem = "it keeps a copy from which this one does not descend";
  }
  if (member->problem) message.problem = member->problem;
  if (message.exists) message.version = MINIMUM(held->version, own->version);
  if (message.exists && message.version < own->version) {
    message.seconds_behind = (uint64_t)MAXIMUM(time(NULL) - held->unix_seconds, 0);
  }
  return rpc_copy(&message);
}

// One that has left counts only while there is no other.
void keepers_describe(keepers *self, const history *past, PbComponent *description) {
  pthread_mutex_lock(&self->lock);
  bool has_present = false;
  for (size_t i = 0; i < self->count; i++) has_present |= !self->members[i]->has_left;
  for (size_t i = 0; i < self->count; i++) {
    const keeper *member = self->members[i];
    memory_append(description->copies, description->n_copies) =
        describe_copy(self, member, description);
    const PbInventory *held = inventory_find(member->held, description->name);
    for (size_t j = 0; j < past->count && !(member->has_left && has_present); j++) {
      origin name = lineage_name(self->lineage, past->commits[j].id);
      description->commits[j]->uncopied |= !inventory_has_commit(held, name);
    }
  }
  pthread_mutex_unlock(&self->lock);
}
