// The replicas and the mirror that keep copies of a service's components, and how far each is.
#ifndef SERVICES_PARAMETER_KEEPERS_H
#define SERVICES_PARAMETER_KEEPERS_H

#include "proto/replicas.pb-c.h"
#include "services/parameter/history.h"
#include "services/parameter/lineage.h"

typedef struct keeper keeper;

// The caller sets `lineage`, and the rest starts as 0. Threads may share it.
typedef struct keepers {
  lineage *lineage;
  pthread_mutex_t lock;
  keeper **members;
  size_t count;
} keepers;

// Expects a replica if the store had one.
void keepers_start(keepers *self);
void keepers_clear(keepers *self);

// A replica takes the place of those that have left. The result is valid until keepers_leave.
keeper *keepers_join(keepers *self, const char *name, bool is_replica);
void keepers_leave(keepers *self, keeper *member);

// Says what a member has, and why it is failing as a whole. Each may be NULL, and is copied.
void keepers_report(keepers *self, keeper *member, const PbInventories *held, const char *problem);

// Stops expecting replicas that have been away for a day.
void keepers_expire(keepers *self);

// Fills `copies` and the commits' `uncopied` in a description that rpc_copy made.
void keepers_describe(keepers *self, const history *past, PbComponent *description);

#endif
