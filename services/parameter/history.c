#include "services/parameter/history.h"

#include <inttypes.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/rpc/message.h"

void history_add(history *self, record_id id, PbRecord *record) {
  self->is_sealed = record->sealed;
  if (record->kind_case == PB_RECORD__KIND_COMMIT) {
    memory_append(self->commits, self->count) = (history_commit){id, record};
    self->current = id;
  } else {
    self->head = id;
    self->current = record->head;
    rpc_free(record);
  }
}

static bool contains(const uint64_t *values, size_t count, uint64_t value) {
  for (size_t i = 0; i < count; i++) {
    if (values[i] == value) return true;
  }
  return false;
}

bool record_list_has(const record_list *self, record_id id) {
  return contains(self->ids, self->count, id);
}

void history_remove(history *self, const record_list *removed) {
  size_t kept = 0;
  for (size_t i = 0; i < self->count; i++) {
    if (record_list_has(removed, self->commits[i].id)) {
      rpc_free(self->commits[i].record);
    } else {
      self->commits[kept++] = self->commits[i];
    }
  }
  self->count = kept;
  if (record_list_has(removed, self->head)) self->head = 0;
}

void history_clear(history *self) {
  for (size_t i = 0; i < self->count; i++) rpc_free(self->commits[i].record);
  free(self->commits);
  *self = (history){0};
}

const history_commit *history_find(const history *self, record_id id) {
  for (size_t i = 0; i < self->count; i++) {
    if (self->commits[i].id == id) return &self->commits[i];
  }
  return NULL;
}

const history_commit *history_find_tag(const history *self, const uint64_t *tag) {
  const history_commit *automatic = NULL;
  for (size_t i = self->count; i-- > 0;) {
    const PbCommitInfo *info = history_info(&self->commits[i]);
    if (tag && info->tag != *tag) continue;
    if (!info->automatic) return &self->commits[i];
    if (!automatic) automatic = &self->commits[i];
  }
  return automatic;
}

static bool is_replaced(const history_commit *old, const PbRecord *record) {
  const PbCommitInfo *info = history_info(old);
  if (record->kind_case == PB_RECORD__KIND_HEAD) return old->id > record->head && !info->keep;
  if (record->commit->info->automatic) return info->automatic;
  return !info->keep || info->tag == record->commit->info->tag;
}

record_list history_replaced_by(const history *self, const PbRecord *record) {
  record_list result = {0};
  if (self->head) memory_append(result.ids, result.count) = self->head;
  for (size_t i = 0; i < self->count; i++) {
    if (!record || is_replaced(&self->commits[i], record)) {
      memory_append(result.ids, result.count) = self->commits[i].id;
    }
  }
  return result;
}

record_list history_all(const history *self) { return history_replaced_by(self, NULL); }

bool history_releasable(const history *self, const uint64_t *tags, size_t count,
                        record_list *result, status *error) {
  *result = (record_list){0};
  for (size_t i = 0; i < self->count; i++) {
    const PbCommitInfo *info = history_info(&self->commits[i]);
    if (info->automatic || !contains(tags, count, info->tag)) continue;
    if (self->commits[i].id == self->current) {
      return status_fail(error, STATUS_CONFLICT,
                         "commit %" PRIu64 " is what a restart would load; make a newer one first",
                         info->tag);
    }
    memory_append(result->ids, result->count) = self->commits[i].id;
  }
  return true;
}
