#include "services/client/library/allocations.h"

#include "services/client/library/connection.h"
#include "services/client/library/process.h"

// A shared block holds descriptors on both sides, so a caller who keeps many gets plain memory.
enum { HEADER_BYTES = 64, MAX_SHARED_BLOCKS = 64, MAX_PASSED_OVER = 64 };

// Lies before the caller's bytes.
typedef struct allocation {
  wp_service *owner;
  size_t bytes;
  buffer *plain;  // NULL in shared memory
  uint64_t era;
  int passed_over;  // by so many allocations since it was freed
} allocation;

_Static_assert(sizeof(allocation) <= HEADER_BYTES, "the header must fit");

// A fork ends an era too: the child sees what the parent writes to shared memory.
static uint64_t present_era(const allocations *self) {
  return self->retirements + process_fork_count();
}

static void destroy(allocation *block) {
  wp_service *owner = block->owner;
  if (block->plain) {
    buffer_release(block->plain);
    buffer_trim(0);
  } else {
    client_free(owner->client, block);
    owner->memory.shared_count--;
  }
}

static allocation *remove_spare(allocations *self, size_t index) {
  allocation *removed = self->spares[index];
  self->spare_count--;
  for (size_t i = index; i < self->spare_count; i++) self->spares[i] = self->spares[i + 1];
  return removed;
}

static allocation *take_spare(allocations *self, size_t bytes) {
  allocation *found = NULL;
  pthread_mutex_lock(&self->lock);
  for (size_t i = self->spare_count; i-- > 0;) {
    if (!found && self->spares[i]->bytes == bytes) {
      found = remove_spare(self, i);
    } else if (++self->spares[i]->passed_over > MAX_PASSED_OVER) {
      destroy(remove_spare(self, i));
    }
  }
  pthread_mutex_unlock(&self->lock);
  return found;
}

static allocation *make(visit *now, size_t bytes) {
  wp_service *owner = now->service;
  size_t total = bytes < SIZE_MAX - HEADER_BYTES ? HEADER_BYTES + bytes : SIZE_MAX;
  buffer *plain = NULL;
  allocation *block;
  if (client_would_share(owner->client, bytes) && owner->memory.shared_count < MAX_SHARED_BLOCKS) {
    block = client_allocate(owner->client, total, &now->error);
    owner->memory.shared_count += block != NULL;
  } else {
    plain = buffer_create(total, &now->error);
    block = plain ? plain->data : NULL;
  }
  if (block) *block = (allocation){owner, bytes, plain};
  return block;
}

void *allocations_take(visit *now, size_t bytes) {
  allocations *self = &now->service->memory;
  allocation *block = take_spare(self, bytes);
  if (!block) block = make(now, bytes);
  if (!block) return NULL;
  block->era = present_era(self);
  block->passed_over = 0;
  connection_retain(now->service);
  return (char *)block + HEADER_BYTES;
}

void allocations_retire(allocations *self) { self->retirements++; }

void allocations_drop_spares(allocations *self) {
  pthread_mutex_lock(&self->lock);
  while (self->spare_count) destroy(remove_spare(self, 0));
  pthread_mutex_unlock(&self->lock);
}

void *wp_allocate(wp_service *service, size_t bytes, wp_call *call) {
  visit now;
  void *memory = visit_begin(&now, service, call) ? allocations_take(&now, bytes) : NULL;
  visit_end(&now, memory != NULL);
  return memory;
}

void wp_free(void *memory) {
  if (!memory || process_is_forked()) return;
  allocation *block = (allocation *)((char *)memory - HEADER_BYTES);
  wp_service *owner = block->owner;
  allocations *self = &owner->memory;
  pthread_mutex_lock(&self->lock);
  if (block->era != present_era(self) || owner->is_closed) {
    destroy(block);
  } else {
    if (self->spare_count == ALLOCATIONS_MAX_SPARES) destroy(remove_spare(self, 0));
    self->spares[self->spare_count++] = block;
  }
  pthread_mutex_unlock(&self->lock);
  connection_release(owner);
}
