#include "services/parameter/logbook.h"

#include <stdlib.h>

#include "services/base/fault.h"
#include "services/base/memory.h"
#include "services/parameter/push.h"
#include "services/parameter/receipt.h"
#include "services/rpc/message.h"

// Logged steps may take this many times the state's size. With the state and RocksDB's own files
// that keeps the store within three times it.
static const double STATES_OF_LOG = 1.9;

// The number bounds the time to replay small steps.
enum { LEAST_LOG_BYTES = 1 << 20, MOST_LOGGED_STEPS = 256 };

bool logbook_is_kept(const component *self) {
  return !self->is_replaying && !self->shared->leader &&
         definition_is_durable(self->state->definition);
}

static log_entry entry_of(const PbRecord *record) {
  log_entry entry = {.kind = record->kind_case, .generation = record->generation};
  if (entry.kind == PB_RECORD__KIND_STEP) {
    entry.number = record->step->version;
    entry.bytes = record->step->bytes;
    entry.unix_seconds = record->step->unix_seconds;
    entry.origin = origin_from_message(record->origin);
  } else if (entry.kind == PB_RECORD__KIND_STASH) {
    entry.number = record->stash->id;
  } else {
    entry.push = push_id_from_message(record->push->writer);
  }
  return entry;
}

void logbook_note(component *self, record_id id, const PbRecord *record) {
  log_entry entry = entry_of(record);
  entry.id = id;
  // A step or push that was logged and then failed may be tried again.
  for (log_entry *old = self->log; old < self->log + self->log_count; old++) {
    bool is_same = old->kind == entry.kind && old->number == entry.number &&
                   old->push.step == entry.push.step && old->push.sequence == entry.push.sequence &&
                   old->push.contributor == entry.push.contributor;
    if (is_same) old->generation = 0;
  }
  memory_append(self->log, self->log_count) = entry;
}

static uint64_t committed_version(const component *self) {
  return history_info(history_find(&self->history, self->history.current))->version;
}

static bool is_obsolete(const component *self, const log_entry *entry) {
  if (!self->state || entry->generation != self->generation) return true;
  if (entry->kind == PB_RECORD__KIND_STASH) return !stash_list_find(&self->stashes, entry->number);
  // One that is ahead of the state is about to count if the claim is held, and has failed if not.
  bool is_settled = !(self->claimed & CLAIM_STATE);
  if (entry->kind == PB_RECORD__KIND_STEP) {
    return entry->number <= committed_version(self) ||
           (is_settled && entry->number > self->state->version);
  }
  const gather *pushes = component_find_gather(self, &entry->push);
  if (pushes && entry->push.step <= pushes->applied) return true;
  return is_settled && !(pushes && gather_has(pushes, &entry->push));
}

void logbook_disown_pushes(component *self) {
  for (log_entry *each = self->log; each < self->log + self->log_count; each++) {
    if (is_obsolete(self, each)) each->generation = 0;
  }
}

double logbook_fullness(const component *self) {
  double bytes = 0;
  double steps = 0;
  for (const log_entry *each = self->log; each < self->log + self->log_count; each++) {
    if (each->kind != PB_RECORD__KIND_STEP || is_obsolete(self, each)) continue;
    bytes += (double)each->bytes;
    steps++;
  }
  double bound = STATES_OF_LOG * (double)state_bytes(self->state->definition);
  return MAXIMUM(bytes / MAXIMUM(bound, (double)LEAST_LOG_BYTES), steps / MOST_LOGGED_STEPS);
}

// One write that adds the record, if there is one, and removes the obsolete ones.
static bool update_store(component *self, PbRecord *record, store_record stored, status *error) {
  record_list obsolete = {0};
  pthread_mutex_lock(&self->lock);
  for (const log_entry *each = self->log; each < self->log + self->log_count; each++) {
    if (is_obsolete(self, each)) memory_append(obsolete.ids, obsolete.count) = each->id;
  }
  pthread_mutex_unlock(&self->lock);
  if (!record && !obsolete.count) return true;

  uint8_t *manifest = record ? rpc_pack(record, &stored.manifest.size) : NULL;
  stored.manifest.data = manifest;
  record_id id;
  bool ok = store_write(self->shared->disk, record ? &stored : NULL, obsolete.ids, obsolete.count,
                        &id, error);
  pthread_mutex_lock(&self->lock);
  size_t kept = 0;
  for (size_t i = 0; i < self->log_count; i++) {
    if (!ok || !record_list_has(&obsolete, self->log[i].id)) self->log[kept++] = self->log[i];
  }
  self->log_count = kept;
  if (ok && record) logbook_note(self, id, record);
  pthread_mutex_unlock(&self->lock);
  free(manifest);
  free(obsolete.ids);
  return ok;
}

bool logbook_sweep(component *self, status *error) {
  return update_store(self, NULL, (store_record){0}, error);
}

static PbRecord record_of(const component *self, PbRecord__KindCase kind) {
  PbRecord record = PB_RECORD__INIT;
  record.component = self->name;
  record.generation = self->generation;
  record.kind_case = kind;
  return record;
}

// The first `size` bytes of an array, which may be NULL.
typedef struct logged_array {
  paged *content;
  size_t size;
} logged_array;

enum { MOST_ARRAYS = 2 };

static bool append(component *self, PbRecord *record, const logged_array *arrays, size_t count,
                   status *error) {
  paging pass = {0};
  store_bytes bytes[MOST_ARRAYS];
  for (size_t i = 0; i < count; i++) {
    bytes[i] = (store_bytes){paging_read(&pass, arrays[i].content), arrays[i].size};
  }
  store_record stored = {.arrays = bytes, .array_count = count, .feed = paging_feed(&pass)};
  return paging_end(&pass, update_store(self, record, stored, error), error);
}

// A gradient's tensors end to end, in the component's order.
typedef struct packed_gradient {
  PbGradient description;
  logged_array bytes;
} packed_gradient;

static bool pack(const gradient *source, resources *shared, packed_gradient *result,
                 status *error) {
  *result = (packed_gradient){PB_GRADIENT__INIT};
  PbGradient *description = &result->description;
  description->empty = true;
  if (!source) return true;
  const layout *tensors = &source->definition->tensors;
  for (size_t i = 0; i < tensors->count; i++) {
    if (source->offsets[i] == GRADIENT_ABSENT) continue;
    description->empty = false;
    memory_append(description->tensors, description->n_tensors) = tensors->tensors[i].name;
  }
  description->dtype = (PbDtype)source->type;
  if (description->n_tensors == tensors->count) description->n_tensors = 0;
  result->bytes.content = gradient_pack(source, shared, &result->bytes.size, error);
  return result->bytes.content != NULL;
}

static void clear_packed(packed_gradient *self) {
  free((void *)self->description.tensors);
  paged_release(self->bytes.content);
}

static PbStepRequest deciding_part(const PbStepRequest *request) {
  PbStepRequest part = PB_STEP_REQUEST__INIT;
  part.divisor = request->divisor;
  part.rates = request->rates;
  part.n_rates = request->n_rates;
  part.optimizer = request->optimizer;
  part.clipping_case = request->clipping_case;
  part.total_squared_norm = request->total_squared_norm;
  part.stashes = request->stashes;
  part.n_stashes = request->n_stashes;
  part.based_on = request->based_on;
  part.one_step_late = request->one_step_late;
  return part;
}

bool logbook_write_step(component *self, const logged_step *step, status *error) {
  packed_gradient sum;
  bool ok = pack(step->sum, self->shared, &sum, error);
  logged_array arrays[MOST_ARRAYS] = {sum.bytes, {0}};
  PbStepRequest request = deciding_part(step->request);
  PbView gap = view_to_message(&(update_output){.type = step->gap_type});
  PbLoggedStep logged = PB_LOGGED_STEP__INIT;
  logged.version = self->state->version + 1;
  logged.unix_seconds = time(NULL);
  logged.request = &request;
  logged.receipt = receipt_describe(step->id->contributor, step->id->step, step->round);
  logged.gradient = &sum.description;
  if (step->gap_weights) {
    logged.gap = &gap;
    arrays[1] = (logged_array){step->gap_weights, step->gap_weights->size};
  }
  logged.bytes = arrays[0].size + arrays[1].size;
  PbRecord record = record_of(self, PB_RECORD__KIND_STEP);
  record.step = &logged;
  ok = ok && append(self, &record, arrays, ARRAY_LENGTH(arrays), error);
  rpc_free(logged.receipt);
  clear_packed(&sum);
  return ok;
}

bool logbook_write_push(component *self, const push_id *id, const gradient *pushed, status *error) {
  packed_gradient packed;
  PbWriter from = PB_WRITER__INIT;
  from.step = id->step;
  from.contributor = id->contributor;
  from.sequence = id->sequence;
  from.request_id = id->request_id;
  PbLoggedPush logged = PB_LOGGED_PUSH__INIT;
  logged.writer = &from;
  logged.gradient = &packed.description;
  PbRecord record = record_of(self, PB_RECORD__KIND_PUSH);
  record.push = &logged;
  bool ok =
      pack(pushed, self->shared, &packed, error) && append(self, &record, &packed.bytes, 1, error);
  fault_point("push.logged");
  clear_packed(&packed);
  return ok;
}

static const stash *find_unlogged(const component *self, uint64_t id) {
  if (!self->state || !logbook_is_kept(self)) return NULL;
  for (const log_entry *each = self->log; each < self->log + self->log_count; each++) {
    if (each->kind == PB_RECORD__KIND_STASH && each->number == id) return NULL;
  }
  return stash_list_find(&self->stashes, id);
}

bool logbook_write_stash(component *self, uint64_t id, status *error) {
  pthread_mutex_lock(&self->lock);
  const stash *found = find_unlogged(self, id);
  stash item = found ? *found : (stash){0};
  if (found) paged_retain(item.content);
  PbRecord record = record_of(self, PB_RECORD__KIND_STASH);
  pthread_mutex_unlock(&self->lock);
  if (!item.id) return true;

  record.stash = stash_to_message(&item);
  bool ok = append(self, &record, &(logged_array){item.content, item.content->size}, 1, error);
  paged_release(item.content);
  rpc_free(record.stash);
  return ok;
}
