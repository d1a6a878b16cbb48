#include "services/parameter/rounds.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/layout.h"
#include "services/base/memory.h"

enum { MAX_ATTACHMENT_BYTES = 2 << 20, MAX_ALL_ATTACHED_BYTES = 1 << 30 };

static atomic_size_t attached_bytes;

static void drop_attachment(share *part) {
  attached_bytes -= part->attachment.len;
  free(part->attachment.data);
  part->attachment = (ProtobufCBinaryData){0};
}

static void forget(exchange *round) {
  for (uint32_t i = 0; i < round->count; i++) drop_attachment(&round->shares[i]);
  free(round->name);
  free(round->shares);
  *round = (exchange){0};
}

void rounds_clear(rounds *self) {
  for (size_t i = 0; i < REMEMBERED_ROUNDS; i++) forget(&self->ring[i]);
}

static bool is_open(const exchange *round) {
  for (uint32_t i = 0; i < round->count; i++) {
    if (!round->shares[i].is_present || round->shares[i].attachment.len) return true;
  }
  return false;
}

// The oldest that nobody waits for, or NULL.
static exchange *recycle(rounds *self) {
  for (size_t i = 0; i < REMEMBERED_ROUNDS; i++) {
    exchange *round = &self->ring[self->next++ % REMEMBERED_ROUNDS];
    if (is_open(round)) continue;
    forget(round);
    return round;
  }
  return NULL;
}

exchange *rounds_find(rounds *self, const PbExchangeRequest *request, bool may_add, status *error) {
  for (exchange *round = self->ring; round < self->ring + REMEMBERED_ROUNDS; round++) {
    if (!round->name || strcmp(round->name, request->round) != 0) continue;
    if (round->count == request->part_count) return round;
    status_set(error, STATUS_CONFLICT, "round '%s' has %u parts, not %u", round->name, round->count,
               request->part_count);
    return NULL;
  }
  exchange *round = may_add ? recycle(self) : NULL;
  if (!round) {
    status_set(error, STATUS_EXHAUSTED, "round '%s' is %d rounds apart from another",
               request->round, REMEMBERED_ROUNDS);
    return NULL;
  }
  *round = (exchange){memory_string(request->round), memory_new(share, request->part_count),
                      request->part_count, request->part_count};
  return round;
}

bool exchange_check(const PbExchangeRequest *request, status *error) {
  bool fits = request->part_count <= MAX_RANKS && request->n_parts <= MAX_RANKS &&
              (!request->fetching_case || request->fetch < request->part_count);
  size_t attached = 0;
  for (size_t i = 0; i < request->n_parts; i++) {
    fits &= request->parts[i]->index < request->part_count;
    attached += request->parts[i]->attachment.len;
  }
  if (!fits) {
    return status_fail(error, STATUS_INVALID,
                       "parts are numbered from 0 to below part_count, which is at most %d",
                       MAX_RANKS);
  }
  if (attached > MAX_ATTACHMENT_BYTES || attached_bytes + attached > MAX_ALL_ATTACHED_BYTES) {
    return status_fail(error, STATUS_EXHAUSTED,
                       "attachments may have %d bytes in a call, and %d in the service",
                       MAX_ATTACHMENT_BYTES, MAX_ALL_ATTACHED_BYTES);
  }
  return layout_check_name("round", request->round, error);
}

static void add_share(exchange *round, const PbExchangeRequest__Part *part) {
  share *place = &round->shares[part->index];
  if (place->is_present) return;
  *place = (share){.is_present = true, .value = part->value};
  round->missing--;
  size_t size = round->count > 1 ? part->attachment.len : 0;
  if (size)
    place->attachment = (ProtobufCBinaryData){size, memory_copy(part->attachment.data, size)};
  attached_bytes += size;
}

void exchange_give(exchange *self, const PbExchangeRequest *request) {
  for (size_t i = 0; i < request->n_parts; i++) add_share(self, request->parts[i]);
}

void exchange_answer(exchange *self, const PbExchangeRequest *request, PbExchangeResponse *answer) {
  for (uint32_t i = 0; i < self->count; i++) answer->sum += self->shares[i].value;
  share *wanted = request->fetching_case ? &self->shares[request->fetch] : NULL;
  if (!wanted || !wanted->attachment.len) return;
  answer->attachment.len = wanted->attachment.len;
  answer->attachment.data = memory_copy(wanted->attachment.data, wanted->attachment.len);
  if (++wanted->fetches == self->count - 1) drop_attachment(wanted);
}
