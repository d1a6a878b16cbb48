// A component's records in the store, and the rules for which commit replaces which.
#ifndef SERVICES_PARAMETER_HISTORY_H
#define SERVICES_PARAMETER_HISTORY_H

#include "proto/record.pb-c.h"
#include "storage/store.h"

typedef struct history_commit {
  record_id id;
  PbRecord *record;
} history_commit;

// Starts as {0}. It does no I/O and no locking.
typedef struct history {
  history_commit *commits;  // oldest first
  size_t count;
  record_id head;     // the record that names `current`, or 0 when that is the newest
  bool is_sealed;     // the newest record says that nothing was left unstored
  record_id current;  // the commit that a restart would load
} history;

typedef struct record_list {
  record_id *ids;  // for free()
  size_t count;
} record_list;

bool record_list_has(const record_list *self, record_id id);

static inline const PbCommitInfo *history_info(const history_commit *commit) {
  return commit->record->commit->info;
}

// Takes over a record that is newer than all the others.
void history_add(history *self, record_id id, PbRecord *record);
void history_remove(history *self, const record_list *removed);
void history_clear(history *self);

const history_commit *history_find(const history *self, record_id id);

// The newest with this tag, or any if it is NULL; one that was requested before an automatic one.
const history_commit *history_find_tag(const history *self, const uint64_t *tag);

// The records that are obsolete once `record` is stored.
record_list history_replaced_by(const history *self, const PbRecord *record);

record_list history_all(const history *self);

// The commits with these tags that were requested. Refuses the current one.
bool history_releasable(const history *self, const uint64_t *tags, size_t count,
                        record_list *result, status *error);

#endif
