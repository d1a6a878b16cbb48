#include "services/parameter/cargo.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "services/base/memory.h"

uint64_t cargo_checksum(cargo_place place, struct iovec bytes) {
  return XXH3_64bits_withSeed(bytes.iov_base, bytes.iov_len, XXH3_64bits(&place, sizeof place));
}

uint64_t cargo_seal(const PbDonateResponse *opening) {
  return XXH3_64bits_withSeed(opening->manifest.data, opening->manifest.len, opening->digest);
}

static void add_array(cargo *self, uint64_t part, paged *bytes) {
  for (size_t i = 0; i < store_block_count(bytes->size); i++) {
    memory_append(self->blocks, self->block_count) = (cargo_place){part, self->array_count, i};
  }
  memory_append(self->arrays, self->array_count) = paged_retain(bytes);
}

static void add_stashes(cargo *self, uint64_t part, const stash_list *stashes) {
  for (size_t i = 0; i < stashes->count; i++) add_array(self, part, stashes->items[i].content);
}

void cargo_open(cargo *self, uint64_t part) {
  for (state_array i = 0; i < STATE_ARRAYS; i++)
    add_array(self, part, self->content.state->arrays[i]);
  add_stashes(self, part, &self->content.stashes);
  add_stashes(self, part, &self->leased);
}

static bool allocate_stash(cargo *self, stash item, const PbView *view, pager *room,
                           status *error) {
  return view_from_message(view, &item.view, error) &&
         stash_list_add_new(item.id ? &self->leased : &self->content.stashes, item,
                            self->content.state->definition, room, error);
}

static bool allocate_content(cargo *self, const PbCommitRecord *commit, pager *room,
                             status *error) {
  definition *shape = definition_create(commit->definition, error);
  state *made = self->content.state = shape ? state_create(shape, room, error) : NULL;
  definition_release(shape);
  if (!made) return false;
  made->version = commit->info->version;
  made->skipped_steps = commit->skipped_steps;
  for (size_t i = 0; i < commit->n_stashes; i++) {
    const PbDeclaredStash *declared = commit->stashes[i]->declared;
    if (!declared) return status_fail(error, STATUS_DAMAGED, "a stash is not described");
    stash item = {.version = commit->stashes[i]->version, .until_version = declared->until_version};
    if (!allocate_stash(self, item, declared->view, room, error)) return false;
  }
  return true;
}

bool cargo_allocate(cargo *self, const PbManifest *manifest, uint64_t part, pager *room,
                    status *error) {
  bool ok =
      allocate_content(self, part ? manifest->earlier[part - 1] : manifest->present, room, error);
  for (size_t i = 0; ok && !part && i < manifest->n_leased; i++) {
    const PbLoggedStash *leased = manifest->leased[i];
    ok = allocate_stash(self, stash_from_message(leased), leased->view, room, error);
  }
  if (!ok) return false;
  cargo_open(self, part);
  self->addresses = memory_new(char *, self->array_count);
  size_t total = 0;
  for (size_t i = 0; i < self->array_count; i++) {
    self->addresses[i] = paging_write(&self->filling, self->arrays[i]);
    if (paged_is_resident(self->arrays[i])) total += self->arrays[i]->size;
  }
  bool has_stashes = self->array_count > STATE_ARRAYS;
  return !has_stashes || buffer_check_room(total, error);
}

void cargo_clear(cargo *self) {
  paging_end(&self->filling, false, NULL);
  free((void *)self->addresses);
  for (size_t i = 0; i < self->array_count; i++) paged_release(self->arrays[i]);
  free((void *)self->arrays);
  free(self->blocks);
  stash_list_clear(&self->leased);
  snapshot_clear(&self->content);
  *self = (cargo){0};
}

// 0 if there is no such block.
static size_t block_size(const cargo *self, cargo_place place) {
  size_t size = place.array < self->array_count ? self->arrays[place.array]->size : 0;
  return place.block < store_block_count(size) ? store_block_size(size, place.block) : 0;
}

buffer *cargo_read(const cargo *self, cargo_place place, struct iovec *bytes, status *error) {
  bytes->iov_len = block_size(self, place);
  if (bytes->iov_len) {
    return paged_read(self->arrays[place.array], place.block * STORE_BLOCK_BYTES, bytes->iov_len,
                      &bytes->iov_base, error);
  }
  status_set(error, STATUS_INVALID, "there is no such block");
  return NULL;
}

static void store_block(cargo *self, void *place, const buffer *bytes) {
  pthread_mutex_lock(&self->lock);
  if (!self->has_failed) {
    self->has_failed = !feed_fetch(paging_feed(&self->filling), place, bytes->size, &self->failure);
  }
  if (!self->has_failed) memcpy(place, bytes->data, bytes->size);
  pthread_mutex_unlock(&self->lock);
}

bool cargo_write(cargo *self, cargo_place place, cargo_filler *fill, void *context, status *error) {
  struct iovec target = {self->addresses[place.array] + place.block * STORE_BLOCK_BYTES,
                         block_size(self, place)};
  if (paged_is_resident(self->arrays[place.array])) return fill(context, place, target, error);
  // A block may be long in coming, and the others must not wait for it.
  buffer *bytes = buffer_create(target.iov_len, error);
  bool ok = bytes && fill(context, place, (struct iovec){bytes->data, bytes->size}, error);
  if (ok) store_block(self, target.iov_base, bytes);
  buffer_release(bytes);
  return ok;
}

bool cargo_finish(cargo *self, status *error) {
  if (self->has_failed) *error = self->failure;
  return paging_end(&self->filling, !self->has_failed, error);
}

typedef struct digest_job {
  const cargo *source;
  uint64_t *checksums;
} digest_job;

static bool digest_block(void *context, int64_t index, status *error) {
  const digest_job *job = context;
  cargo_place place = job->source->blocks[index];
  struct iovec bytes;
  buffer *memory = cargo_read(job->source, place, &bytes, error);
  if (!memory) return false;
  job->checksums[index] = cargo_checksum(place, bytes);
  buffer_release(memory);
  return true;
}

uint64_t cargo_digest(const cargo *self, pool *threads, status *error) {
  digest_job job = {self, memory_new(uint64_t, self->block_count)};
  bool ok = pool_try(threads, (int64_t)self->block_count, digest_block, &job, error);
  uint64_t digest = XXH3_64bits(job.checksums, self->block_count * sizeof *job.checksums);
  free(job.checksums);
  return ok ? MAXIMUM(digest, 1) : 0;
}
