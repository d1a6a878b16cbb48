// Weights that are kept as they were sent.
#ifndef SERVICES_PARAMETER_STASH_H
#define SERVICES_PARAMETER_STASH_H

#include "kernels/update/update.h"
#include "proto/record.pb-c.h"
#include "services/parameter/definition.h"
#include "services/parameter/paged.h"

enum { STASH_MAX_COUNT = 4096 };  // for one component

typedef struct stash {
  uint64_t id;  // 0 for a declared stash
  uint64_t version;
  update_output view;
  bool used_pending;       // so another pull of that view would give other weights
  uint64_t until_version;  // a declared one's end
  double lease_seconds, expires_at;
  paged *content;  // never changes once it is written
} stash;

size_t stash_bytes(const definition *shape, dtype type);

// For one with a lease. The message is for rpc_free, and the stash lacks its view and content.
PbLoggedStash *stash_to_message(const stash *self);
stash stash_from_message(const PbLoggedStash *message);

// Oldest first. Starts as {0}. It does no locking, and is told the time.
typedef struct stash_list {
  stash *items;
  size_t count;
} stash_list;

// Takes a reference of its own to the content.
void stash_list_add(stash_list *self, const stash *item);

// Adds `item` with new content, which is yet to be written.
bool stash_list_add_new(stash_list *self, stash item, const definition *shape, pager *room,
                        status *error);

// Adds those of `from` that are declared and still alive at `version`.
void stash_list_add_declared(stash_list *self, const stash_list *from, uint64_t version);

// NULL if there is none with this id.
stash *stash_list_find(const stash_list *self, uint64_t id);

// Renews the lease of the one that it finds.
const stash *stash_list_use(stash_list *self, uint64_t id, double now);

// One that holds this view of the version, without a pending gradient; or NULL.
const stash *stash_list_match(const stash_list *self, uint64_t version, const update_output *view,
                              bool declared_only);

void stash_list_remove(stash_list *self, uint64_t id);
void stash_list_expire(stash_list *self, uint64_t version, double now);
void stash_list_clear(stash_list *self);

#endif
