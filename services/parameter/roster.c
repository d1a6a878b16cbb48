#include "services/parameter/roster.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "services/base/memory.h"
#include "services/base/random.h"
#include "services/rpc/message.h"

void roster_clear(roster *self) {
  rounds_clear(&self->rounds);
  free(self->holders);
}

static uint64_t digest_note(const PbJoinRequest *request) {
  return XXH3_64bits(request->note, strlen(request->note));
}

static bool is_returning(const seat *waiting) { return waiting && waiting->request->tenure; }

bool roster_is_stranger(const roster *self, const PbJoinRequest *request) {
  bool is_alive = self->attendants > 0;
  for (uint32_t i = 0; i < self->ranks; i++) is_alive |= is_returning(self->holders[i].waiting);
  if (!is_alive || request->tenure) return false;
  if (request->ranks != self->ranks) return true;
  const holder *last = &self->holders[request->rank];
  return last->tenure && last->note_digest != digest_note(request);
}

static void answer(roster *self, holder *each, const PbJoinResponse *response) {
  each->waiting->answer = rpc_copy(response);
  each->waiting->answer->tenure = each->tenure;
  each->waiting = NULL;
  self->seated--;
}

static void start_generation(roster *self) {
  PbJoinResponse response = PB_JOIN_RESPONSE__INIT;
  response.generation = self->generation = random_identifier();
  response.n_addresses = response.n_notes = self->ranks;
  response.addresses = memory_new(char *, 2 * (size_t)self->ranks);
  response.notes = response.addresses + self->ranks;
  for (uint32_t i = 0; i < self->ranks; i++) {
    response.addresses[i] = self->holders[i].waiting->request->address;
    response.notes[i] = self->holders[i].waiting->request->note;
  }
  for (uint32_t i = 0; i < self->ranks; i++) answer(self, &self->holders[i], &response);
  free((void *)response.addresses);
  self->is_over = self->is_pausing = false;
  *self->failure = '\0';
  rounds_clear(&self->rounds);
}

// New processes may be a corrected job, so they wait on.
static void tell_of_failure(roster *self) {
  PbJoinResponse response = PB_JOIN_RESPONSE__INIT;
  response.failure = self->failure;
  for (holder *each = self->holders; each < self->holders + self->ranks; each++) {
    if (*self->failure && is_returning(each->waiting)) answer(self, each, &response);
  }
}

static bool set_ranks(roster *self, uint32_t ranks, status *error) {
  if (self->ranks == ranks) return true;
  if (self->seated) {
    return status_fail(error, STATUS_CONFLICT, "the ranks that are waiting expect %u, not %u",
                       self->ranks, ranks);
  }
  free(self->holders);
  self->holders = memory_new(holder, ranks);
  self->ranks = ranks;
  return true;
}

bool roster_refuse_displaced(uint32_t rank, status *error) {
  return status_fail(error, STATUS_CONFLICT, "another process has joined as rank %u", rank);
}

bool roster_take_seat(roster *self, seat *own, uint64_t now, status *error) {
  const PbJoinRequest *request = own->request;
  if (request->tenure && self->ranks && self->ranks != request->ranks) {
    return status_fail(error, STATUS_CONFLICT, "it goes on with %u ranks", self->ranks);
  }
  if (!set_ranks(self, request->ranks, error)) return false;
  holder *place = &self->holders[request->rank];
  uint64_t tenure = request->tenure ? request->tenure : MAXIMUM(now, place->tenure + 1);
  if (tenure < place->tenure) return roster_refuse_displaced(request->rank, error);
  if (place->waiting) place->waiting->is_displaced = true;
  self->seated += !place->waiting;
  *place = (holder){tenure, digest_note(request), own};
  self->is_over = true;
  self->arrivals++;
  tell_of_failure(self);
  return true;
}

bool roster_confirm_seat(roster *self, seat *own) {
  own->confirmed_at = self->arrivals;
  if (self->seated < self->ranks) return false;
  for (uint32_t i = 0; i < self->ranks; i++) {
    if (self->holders[i].waiting->confirmed_at != self->arrivals) return false;
  }
  start_generation(self);
  return true;
}

void roster_leave_seat(roster *self, const seat *own) {
  self->holders[own->request->rank].waiting = NULL;
  self->seated--;
}

bool roster_check_generation(const roster *self, uint64_t generation, status *error) {
  return (generation && generation == self->generation && !self->is_over) ||
         status_fail(error, STATUS_CONFLICT, "generation %" PRIu64 " is over", generation);
}

void roster_announce(roster *self, const PbAnnounceRequest *request) {
  if (!self->generation || request->generation != self->generation || *self->failure) return;
  snprintf(self->failure, sizeof self->failure, "%s", request->failure);
  self->is_pausing |= !*self->failure;
  self->is_over |= *self->failure != '\0';
  tell_of_failure(self);
}
