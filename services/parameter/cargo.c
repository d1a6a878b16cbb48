#include "services/parameter/cargo.h"

#include <stdlib.h>
#include <xxhash.h>

#include "services/base/memory.h"

uint64_t cargo_checksum(cargo_place place, struct iovec bytes) {
  return XXH3_64bits_withSeed(bytes.iov_base, bytes.iov_len, XXH3_64bits(&place, sizeof place));
}

uint64_t cargo_seal(const PbDonateResponse *opening) {
  return XXH3_64bits_withSeed(opening->manifest.data, opening->manifest.len, opening->digest);
}

static void add_array(cargo *self, uint64_t part, buffer *bytes) {
  for (size_t i = 0; i < store_block_count(bytes->size); i++) {
    memory_append(self->blocks, self->block_count) = (cargo_place){part, self->array_count, i};
  }
  memory_append(self->arrays, self->array_count) = bytes;
}

static bool add_stashes(cargo *self, uint64_t part, const stash_list *stashes, status *error) {
  for (size_t i = 0; i < stashes->count; i++) {
    buffer *bytes = stash_content_load(stashes->items[i].content, error);
    if (!bytes) return false;
    add_array(self, part, bytes);
  }
  return true;
}

bool cargo_open(cargo *self, uint64_t part, status *error) {
  for (state_array i = 0; i < STATE_ARRAYS; i++) {
    add_array(self, part, buffer_retain(self->content.state->arrays[i]));
  }
  return add_stashes(self, part, &self->content.stashes, error) &&
         add_stashes(self, part, &self->leased, error);
}

static bool allocate_stash(cargo *self, stash item, const PbView *view, status *error) {
  if (!view_from_message(view, &item.view, error)) return false;
  size_t elements = (size_t)self->content.state->definition->tensors.elements;
  buffer *bytes = buffer_create(elements * dtype_size(item.view.type), error);
  if (!bytes) return false;
  item.content = stash_content_create(bytes);
  stash_list_add(item.id ? &self->leased : &self->content.stashes, &item);
  stash_content_release(item.content);
  return true;
}

static bool allocate_content(cargo *self, const PbCommitRecord *commit, status *error) {
  definition *shape = definition_create(commit->definition, error);
  state *made = self->content.state = shape ? state_create(shape, error) : NULL;
  definition_release(shape);
  if (!made) return false;
  made->version = commit->info->version;
  made->skipped_steps = commit->skipped_steps;
  for (size_t i = 0; i < commit->n_stashes; i++) {
    const PbDeclaredStash *declared = commit->stashes[i]->declared;
    if (!declared) return status_fail(error, STATUS_DAMAGED, "a stash is not described");
    stash item = {.version = commit->stashes[i]->version, .until_version = declared->until_version};
    if (!allocate_stash(self, item, declared->view, error)) return false;
  }
  return true;
}

bool cargo_allocate(cargo *self, const PbManifest *manifest, uint64_t part, status *error) {
  bool ok = allocate_content(self, part ? manifest->earlier[part - 1] : manifest->present, error);
  for (size_t i = 0; ok && !part && i < manifest->n_leased; i++) {
    const PbLoggedStash *leased = manifest->leased[i];
    ok = allocate_stash(self, stash_from_message(leased), leased->view, error);
  }
  if (!ok || !cargo_open(self, part, error)) return false;
  size_t total = 0;
  for (size_t i = 0; i < self->array_count; i++) total += self->arrays[i]->size;
  bool has_stashes = self->array_count > STATE_ARRAYS;
  return !has_stashes || buffer_check_room(total, error);
}

void cargo_clear(cargo *self) {
  for (size_t i = 0; i < self->array_count; i++) buffer_release(self->arrays[i]);
  free((void *)self->arrays);
  free(self->blocks);
  stash_list_clear(&self->leased);
  snapshot_clear(&self->content);
  *self = (cargo){0};
}

struct iovec cargo_block(const cargo *self, cargo_place place) {
  const buffer *array = place.array < self->array_count ? self->arrays[place.array] : NULL;
  if (!array || place.block >= store_block_count(array->size)) return (struct iovec){0};
  return (struct iovec){(char *)array->data + place.block * STORE_BLOCK_BYTES,
                        store_block_size(array->size, place.block)};
}

typedef struct digest_job {
  const cargo *source;
  uint64_t *checksums;
} digest_job;

static void digest_block(void *context, int64_t index) {
  const digest_job *job = context;
  cargo_place place = job->source->blocks[index];
  job->checksums[index] = cargo_checksum(place, cargo_block(job->source, place));
}

uint64_t cargo_digest(const cargo *self, pool *threads) {
  digest_job job = {self, memory_new(uint64_t, self->block_count)};
  pool_run(threads, (int64_t)self->block_count, digest_block, &job);
  uint64_t digest = XXH3_64bits(job.checksums, self->block_count * sizeof *job.checksums);
  free(job.checksums);
  return MAXIMUM(digest, 1);
}
