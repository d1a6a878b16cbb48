#include "services/parameter/lineage.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/random.h"
#include "services/parameter/snapshot.h"
#include "services/rpc/message.h"

typedef struct heritage {
  char *component;
  origin newest;
  record_id record;
} heritage;

origin origin_from_message(const PbOrigin *message) {
  return message ? (origin){message->epoch, message->id} : (origin){0};
}

PbOrigin origin_to_message(origin self) {
  return (PbOrigin){PROTOBUF_C_MESSAGE_INIT(&pb_origin__descriptor), self.epoch, self.id};
}

bool lineage_owns(const PbRecord *record) {
  return record->kind_case == PB_RECORD__KIND_EPOCH ||
         record->kind_case == PB_RECORD__KIND_HERITAGE ||
         record->kind_case == PB_RECORD__KIND_FOLLOWED;
}

static heritage *find_heritage(const lineage *self, const char *component, uint64_t epoch) {
  for (heritage *each = self->heritages; each < self->heritages + self->heritage_count; each++) {
    if (each->newest.epoch == epoch && !strcmp(each->component, component)) return each;
  }
  return NULL;
}

static void note(lineage *self, record_id id, const PbRecord *record) {
  if (record->kind_case == PB_RECORD__KIND_EPOCH) {
    memory_append(self->epochs, self->epoch_count) = (origin){record->epoch, id};
  } else if (record->kind_case == PB_RECORD__KIND_FOLLOWED) {
    self->followed = id;
  } else if (record->kind_case == PB_RECORD__KIND_HERITAGE) {
    origin newest = origin_from_message(record->heritage);
    if (!find_heritage(self, record->component, newest.epoch)) {
      memory_append(self->heritages, self->heritage_count) =
          (heritage){memory_string(record->component), newest};
    }
    heritage *known = find_heritage(self, record->component, newest.epoch);
    known->newest = newest;
    known->record = id;
  }
}

// It needs the lock. `replaced` may be 0.
static bool add(lineage *self, const PbRecord *record, record_id replaced, status *error) {
  record_id id;
  if (!snapshot_write(NULL, record, self->disk, &replaced, replaced != 0, &id, error)) return false;
  note(self, id, record);
  return true;
}

// Records that cannot be read are catalog_load's to report.
static bool note_stored(void *context, record_id id, store_bytes manifest, status *error) {
  (void)error;
  PbRecord *record = pb_record__unpack(NULL, manifest.size, manifest.data);
  if (record) note(context, id, record);
  rpc_free(record);
  return true;
}

bool lineage_load(lineage *self, status *error) {
  if (!store_list(self->disk, note_stored, self, error)) return false;
  if (self->epoch_count && !lineage_begin(self, error)) {
    log_warning("nothing is copied until the store takes writes again: %s", error->message);
  }
  return true;
}

void lineage_clear(lineage *self) {
  for (size_t i = 0; i < self->heritage_count; i++) free(self->heritages[i].component);
  free(self->heritages);
  free(self->epochs);
}

bool lineage_begin(lineage *self, status *error) {
  PbRecord record = PB_RECORD__INIT;
  record.kind_case = PB_RECORD__KIND_EPOCH;
  record.epoch = random_identifier();
  pthread_mutex_lock(&self->lock);
  if (!self->epoch && add(self, &record, 0, error)) self->epoch = record.epoch;
  bool ok = self->epoch != 0;
  pthread_mutex_unlock(&self->lock);
  return ok;
}

// Records from before the first epoch count as its own.
origin lineage_name(lineage *self, record_id id) {
  pthread_mutex_lock(&self->lock);
  size_t count = self->epoch_count;
  while (count > 1 && self->epochs[count - 1].id > id) count--;
  origin name = {count ? self->epochs[count - 1].epoch : 0, id};
  pthread_mutex_unlock(&self->lock);
  return name;
}

bool lineage_has_written(lineage *self, origin record) {
  return record.epoch && origin_equal(lineage_name(self, record.id), record);
}

bool lineage_covers(lineage *self, const char *component, origin record) {
  if (lineage_has_written(self, record)) return true;
  pthread_mutex_lock(&self->lock);
  const heritage *known = find_heritage(self, component, record.epoch);
  bool covers = known && record.epoch && known->newest.id >= record.id;
  pthread_mutex_unlock(&self->lock);
  return covers;
}

bool lineage_inherit(lineage *self, const char *component, origin newest, status *error) {
  PbOrigin message = origin_to_message(newest);
  PbRecord record = PB_RECORD__INIT;
  record.component = (char *)component;
  record.kind_case = PB_RECORD__KIND_HERITAGE;
  record.heritage = &message;
  pthread_mutex_lock(&self->lock);
  const heritage *known = find_heritage(self, component, newest.epoch);
  bool ok = add(self, &record, known ? known->record : 0, error);
  pthread_mutex_unlock(&self->lock);
  return ok;
}

bool lineage_is_followed(lineage *self) {
  pthread_mutex_lock(&self->lock);
  bool is_followed = self->followed != 0;
  pthread_mutex_unlock(&self->lock);
  return is_followed;
}

bool lineage_set_followed(lineage *self, bool is_followed, status *error) {
  PbRecord record = PB_RECORD__INIT;
  record.kind_case = PB_RECORD__KIND_FOLLOWED;
  record.followed = true;
  bool ok = true;
  pthread_mutex_lock(&self->lock);
  if (is_followed && !self->followed) {
    ok = add(self, &record, 0, error);
  } else if (!is_followed && self->followed) {
    ok = store_write(self->disk, NULL, &self->followed, 1, NULL, error);
    if (ok) self->followed = 0;
  }
  pthread_mutex_unlock(&self->lock);
  return ok;
}
