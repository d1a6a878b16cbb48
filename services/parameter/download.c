#include "services/parameter/download.h"

#include <stdlib.h>

#include "services/base/fault.h"
#include "services/base/memory.h"
#include "services/rpc/message.h"

enum { WINDOW_BLOCKS = 4 };  // that one donor has been asked for and has not sent yet

static bool refuse_damage(status *error) {
  return status_fail(error, STATUS_DAMAGED, "what it sent fails its checksum");
}

static bool is_usable(const PbManifest *manifest) {
  bool ok = manifest && manifest->present && manifest->present->info;
  for (size_t i = 0; ok && i < manifest->n_earlier; i++) ok = manifest->earlier[i]->info != NULL;
  return ok;
}

static bool read_manifest(peer *self, const PbDonateResponse *opening, status *error) {
  if (opening->checksum != cargo_seal(opening)) return refuse_damage(error);
  self->digest = opening->digest;
  self->manifest = pb_manifest__unpack(NULL, opening->manifest.len, opening->manifest.data);
  return is_usable(self->manifest) ||
         status_fail(error, STATUS_DAMAGED, "its manifest cannot be read");
}

bool download_open(peer *self, const char *name, bool with_digest, status *error) {
  PbDonateRequest request = PB_DONATE_REQUEST__INIT;
  request.component = (char *)name;
  request.digest = with_digest;
  PbDonateResponse *opening = NULL;
  peer_start_call(self, "Donate");
  bool ok = rpc_send(self->call, &request.base, (rpc_data){0}, false, error) &&
            rpc_receive(self->call, &pb_donate_response__descriptor, (void *)&opening, error) &&
            read_manifest(self, opening, error);
  rpc_free(opening);
  return ok;
}

typedef struct download {
  const peer *only;
  cargo *target;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  cargo_place *wanted;  // a stack of the blocks that no donor has been asked for
  size_t wanted_count, missing_count;
} download;

// A ring of the blocks that one donor owes.
typedef struct window {
  cargo_place places[WINDOW_BLOCKS];
  size_t taken, asked, received;
} window;

// Tops the window up. A donor that owes nothing waits, in case another fails. False at the end.
static bool take_blocks(download *self, window *owed) {
  pthread_mutex_lock(&self->lock);
  while (owed->taken == owed->received && !self->wanted_count && self->missing_count) {
    pthread_cond_wait(&self->changed, &self->lock);
  }
  while (self->wanted_count && owed->taken - owed->received < WINDOW_BLOCKS) {
    owed->places[owed->taken++ % WINDOW_BLOCKS] = self->wanted[--self->wanted_count];
  }
  pthread_mutex_unlock(&self->lock);
  return owed->taken > owed->received;
}

// Counts the block that has come, or gives back all that are owed.
static void settle(download *self, window *owed, bool has_come) {
  pthread_mutex_lock(&self->lock);
  if (self->missing_count) self->missing_count -= has_come;
  owed->received += has_come;
  while (!has_come && owed->taken > owed->received) {
    self->wanted[self->wanted_count++] = owed->places[--owed->taken % WINDOW_BLOCKS];
  }
  if (self->target->has_failed) self->wanted_count = self->missing_count = 0;
  pthread_cond_broadcast(&self->changed);
  pthread_mutex_unlock(&self->lock);
}

static bool ask_for_blocks(const peer *from, window *owed, status *error) {
  while (owed->asked < owed->taken) {
    cargo_place place = owed->places[owed->asked++ % WINDOW_BLOCKS];
    PbDonateRequest request = PB_DONATE_REQUEST__INIT;
    request.part = place.part;
    request.array = place.array;
    request.block = place.block;
    if (!rpc_send(from->call, &request.base, (rpc_data){0}, false, error)) return false;
  }
  return true;
}

static bool receive_block(void *context, cargo_place place, struct iovec bytes, status *error) {
  peer *from = context;
  PbDonateResponse *response;
  bool ok = rpc_receive(from->call, &pb_donate_response__descriptor, (void *)&response, error) &&
            rpc_receive_data(from->call, (rpc_data){&bytes, 1}, error) &&
            (response->checksum == cargo_checksum(place, bytes) || refuse_damage(error));
  rpc_free(response);
  fault_point("load.received");
  if (ok) from->bytes += bytes.iov_len;
  return ok;
}

static bool fetch(peer *from, void *context, status *error) {
  download *self = context;
  if (!from->call || (self->only && from != self->only)) return true;
  window owed = {0};
  bool ok = true;
  while (ok && take_blocks(self, &owed)) {
    from->heard_at = clock_seconds();
    ok = ask_for_blocks(from, &owed, error) &&
         cargo_write(self->target, owed.places[owed.received % WINDOW_BLOCKS], receive_block, from,
                     error);
    settle(self, &owed, ok);
  }
  return ok;
}

bool download_fill(peer_group *group, const peer *only, cargo *target, bool *is_complete,
                   status *error) {
  size_t count = target->block_count;
  download self = {only, target, .wanted = memory_new(cargo_place, count), count, count};
  for (size_t i = 0; i < count; i++) self.wanted[i] = target->blocks[count - 1 - i];
  bool ok = peers_run(group, fetch, &self, error);
  *is_complete = self.missing_count == 0;
  free(self.wanted);
  return ok && cargo_finish(target, error);
}
