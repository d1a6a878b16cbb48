#include "services/parameter/offer.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/parameter/inventory.h"
#include "services/rpc/message.h"

enum { MOST_OFFERS = 2 };  // for one component

struct offer {
  offer *older;  // these two are under the list's lock
  size_t loaders;

  component *source;
  uint64_t generation;
  ProtobufCBinaryData manifest;
  store_hold **earlier;  // commits are read from the store block by block
  size_t earlier_count;

  pthread_mutex_t lock;  // for the first loader, who opens `present`
  cargo present;
  uint64_t digest;
};

static void destroy(offer *self) {
  for (size_t i = 0; i < self->earlier_count; i++) store_hold_release(self->earlier[i]);
  free((void *)self->earlier);
  cargo_clear(&self->present);
  free(self->manifest.data);
  component_release(self->source);
  free(self);
}

// The newest commit, if it was requested and holds the present state.
static const history_commit *find_present(const component *source) {
  const history_commit *newest = &source->history.commits[source->history.count - 1];
  bool is_present = newest->id == source->history.current && !history_info(newest)->automatic &&
                    source->changes == source->stored_changes;
  return is_present ? newest : NULL;
}

static void take_present(offer *self) {
  const component *source = self->source;
  self->generation = source->generation;
  self->present.content.state = state_retain(source->state);
  stash_list_add_declared(&self->present.content.stashes, &source->stashes, source->state->version);
  for (size_t i = 0; i < source->stashes.count; i++) {
    const stash *each = &source->stashes.items[i];
    if (each->id) stash_list_add(&self->present.leased, each);
  }
}

static bool hold_earlier(offer *self, PbManifest *manifest, status *error) {
  const history *past = &self->source->history;
  const history_commit *present = find_present(self->source);
  for (const history_commit *each = past->commits; each < past->commits + past->count; each++) {
    if (each == present || history_info(each)->automatic) continue;
    store_hold *hold = store_hold_take(self->source->shared->disk, each->id, error);
    if (!hold) return false;
    memory_append(self->earlier, self->earlier_count) = hold;
    memory_append(manifest->earlier, manifest->n_earlier) = each->record->commit;
  }
  return true;
}

static void pack_manifest(offer *self, PbManifest manifest) {
  const history_commit *commit = find_present(self->source);
  PbRecord *record = snapshot_manifest(&self->present.content, self->source->name, 0, NULL);
  record->commit->info->unix_seconds = 0;  // so that equal offers have equal manifests
  PbCommitRecord present = *record->commit;
  if (commit) present.info = commit->record->commit->info;
  manifest.present = &present;
  PbOrigin copied = origin_to_message(inventory_newest_copied(self->source));
  if (copied.epoch) {
    manifest.copied = &copied;
    manifest.generation = self->generation;
  }
  for (size_t i = 0; i < self->present.leased.count; i++) {
    memory_append(manifest.leased, manifest.n_leased) =
        stash_to_message(&self->present.leased.items[i]);
  }
  self->manifest.data = rpc_pack(&manifest, &self->manifest.len);
  for (size_t i = 0; i < manifest.n_leased; i++) rpc_free(manifest.leased[i]);
  free((void *)manifest.leased);
  rpc_free(record);
}

// It needs the component's lock.
static bool fill(offer *self, status *error) {
  PbManifest manifest = PB_MANIFEST__INIT;
  bool ok = hold_earlier(self, &manifest, error);
  if (ok) {
    take_present(self);
    pack_manifest(self, manifest);
  }
  free((void *)manifest.earlier);
  return ok;
}

static offer *create(component *source, const waiter *caller, status *error) {
  offer *made = NULL;
  pthread_mutex_lock(&source->lock);
  while (component_await(source, CLAIM_STATE, 0, caller, error)) {
    made = memory_new(offer, 1);
    made->source = component_retain(source);
    if (fill(made, error)) break;
    destroy(made);
    made = NULL;
    // A commit that has just been replaced leaves the store a moment before it leaves the history.
    bool is_changing = error->code == STATUS_NOT_FOUND && (source->claimed & CLAIM_STORE);
    if (!is_changing || !waiter_wait(caller, &source->changed, &source->lock, error)) break;
  }
  pthread_mutex_unlock(&source->lock);
  return made;
}

static bool are_equal(const offer *a, const offer *b) {
  return a->present.content.state == b->present.content.state &&
         a->manifest.len == b->manifest.len &&
         !memcmp(a->manifest.data, b->manifest.data, a->manifest.len);
}

static offer *find_substitute(const offer_list *list, const offer *wanted) {
  offer *newest = NULL;
  size_t count = 0;
  for (offer *each = list->newest; each; each = each->older) {
    if (each->source != wanted->source || each->generation != wanted->generation) continue;
    if (count++ == 0) newest = each;
  }
  return newest && (count >= MOST_OFFERS || are_equal(newest, wanted)) ? newest : NULL;
}

offer *offer_join(offer_list *list, component *source, const waiter *caller, status *error) {
  offer *made = create(source, caller, error);
  if (!made) return NULL;
  pthread_mutex_lock(&list->lock);
  offer *joined = find_substitute(list, made);
  if (!joined) {
    made->older = list->newest;
    joined = list->newest = made;
  }
  joined->loaders++;
  pthread_mutex_unlock(&list->lock);
  if (joined != made) destroy(made);
  return joined;
}

void offer_leave(offer_list *list, offer *self) {
  if (!self) return;
  pthread_mutex_lock(&list->lock);
  bool is_last = --self->loaders == 0;
  offer **link = &list->newest;
  while (*link != self) link = &(*link)->older;
  if (is_last) *link = self->older;
  pthread_mutex_unlock(&list->lock);
  if (is_last) destroy(self);
}

bool offer_describe(offer *self, bool with_digest, PbDonateResponse *opening, status *error) {
  pthread_mutex_lock(&self->lock);
  if (!self->present.array_count) cargo_open(&self->present, 0);
  if (with_digest && !self->digest) {
    self->digest = cargo_digest(&self->present, self->source->shared->threads, error);
  }
  opening->digest = self->digest;
  pthread_mutex_unlock(&self->lock);
  opening->manifest = self->manifest;
  opening->checksum = cargo_seal(opening);
  return !with_digest || opening->digest;
}

buffer *offer_read(const offer *self, cargo_place place, struct iovec *bytes, status *error) {
  if (place.part > 0 && place.part <= self->earlier_count) {
    buffer *read = store_hold_read(self->earlier[place.part - 1], place.array, place.block, error);
    if (read) *bytes = (struct iovec){read->data, read->size};
    return read;
  }
  if (place.part == 0) return cargo_read(&self->present, place, bytes, error);
  status_set(error, STATUS_INVALID, "there is no such block");
  return NULL;
}
