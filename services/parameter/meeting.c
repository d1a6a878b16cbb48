#include "services/parameter/meeting.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "proto/jobs.pb-c.h"
#include "services/base/layout.h"
#include "services/base/memory.h"
#include "services/base/random.h"
#include "services/parameter/waiter.h"
#include "services/rpc/message.h"

enum { MAX_RANKS = 4096, MAX_NOTE_BYTES = 64 << 10, REMEMBERED_ROUNDS = 256 };
enum { MAX_ATTACHMENT_BYTES = 2 << 20, MAX_ALL_ATTACHED_BYTES = 1 << 30 };

// Each rank gets a copy of all ranks' notes.
enum { MAX_ALL_NOTES_BYTES = 4 << 20 };

// More than there can be calls, so some job is always idle and can be forgotten.
enum { MAX_JOBS = 2 * RPC_MAX_CALLS };

// A waiting Join call.
typedef struct seat {
  const PbJoinRequest *request;
  PbJoinResponse *answer;
  bool is_displaced;
} seat;

typedef struct share {
  bool is_present;
  double value;
  ProtobufCBinaryData attachment;
  uint32_t fetches;
} share;

typedef struct exchange {
  char *name;
  share *shares;
  uint32_t count, missing;
} exchange;

typedef struct job {
  char *name;
  int calls;
  uint64_t generation;
  seat **seats;  // by rank
  uint32_t ranks, seated;
  exchange rounds[REMEMBERED_ROUNDS];  // a ring
  size_t next_round;
} job;

struct meetings {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  job *jobs[MAX_JOBS];  // a ring
  size_t next_job;
};

static atomic_size_t attached_bytes;

static void drop_attachment(share *part) {
  attached_bytes -= part->attachment.len;
  free(part->attachment.data);
  part->attachment = (ProtobufCBinaryData){0};
}

static void forget_round(exchange *round) {
  for (uint32_t i = 0; i < round->count; i++) drop_attachment(&round->shares[i]);
  free(round->name);
  free(round->shares);
  *round = (exchange){0};
}

static void destroy_job(job *doomed) {
  if (!doomed) return;
  for (size_t i = 0; i < REMEMBERED_ROUNDS; i++) forget_round(&doomed->rounds[i]);
  free((void *)doomed->seats);
  free(doomed->name);
  free(doomed);
}

meetings *meetings_create(void) { return memory_new(meetings, 1); }

void meetings_destroy(meetings *self) {
  for (size_t i = 0; self && i < MAX_JOBS; i++) destroy_job(self->jobs[i]);
  free(self);
}

static job *find_job(const meetings *self, const char *name) {
  for (size_t i = 0; i < MAX_JOBS && self->jobs[i]; i++) {
    if (!strcmp(self->jobs[i]->name, name)) return self->jobs[i];
  }
  return NULL;
}

static job *add_job(meetings *self, const char *name) {
  job **place;
  do {
    place = &self->jobs[self->next_job++ % MAX_JOBS];
  } while (*place && (*place)->calls);
  destroy_job(*place);
  *place = memory_new(job, 1);
  (*place)->name = memory_string(name);
  return *place;
}

static bool await_change(meetings *self, rpc_call *call, status *error) {
  return waiter_wait(&(waiter){waiter_call_has_left, call}, &self->changed, &self->lock, error);
}

static void start_generation(job *meeting) {
  PbJoinResponse answer = PB_JOIN_RESPONSE__INIT;
  answer.generation = meeting->generation = random_identifier();
  answer.n_addresses = answer.n_notes = meeting->ranks;
  answer.addresses = memory_new(char *, 2 * (size_t)meeting->ranks);
  answer.notes = answer.addresses + meeting->ranks;
  for (uint32_t i = 0; i < meeting->ranks; i++) {
    answer.addresses[i] = meeting->seats[i]->request->address;
    answer.notes[i] = meeting->seats[i]->request->note;
  }
  for (uint32_t i = 0; i < meeting->ranks; i++) meeting->seats[i]->answer = rpc_copy(&answer);
  free((void *)answer.addresses);
  meeting->seated = 0;
  for (size_t i = 0; i < REMEMBERED_ROUNDS; i++) forget_round(&meeting->rounds[i]);
}

static bool join(meetings *self, job *meeting, rpc_call *call, seat *own, status *error) {
  const PbJoinRequest *request = own->request;
  if (meeting->seated == 0) {
    free((void *)meeting->seats);
    meeting->seats = memory_new(seat *, request->ranks);
    meeting->ranks = request->ranks;
  } else if (meeting->ranks != request->ranks) {
    return status_fail(error, STATUS_CONFLICT, "the ranks that are waiting expect %u, not %u",
                       meeting->ranks, request->ranks);
  }
  seat **place = &meeting->seats[request->rank];
  if (*place) (*place)->is_displaced = true;
  meeting->seated += !*place;
  *place = own;
  if (meeting->seated == meeting->ranks) start_generation(meeting);
  pthread_cond_broadcast(&self->changed);
  while (!own->answer) {
    if (own->is_displaced) {
      return status_fail(error, STATUS_CONFLICT, "another process has joined as rank %u",
                         request->rank);
    }
    if (await_change(self, call, error)) continue;
    *place = NULL;
    meeting->seated--;
    return false;
  }
  return true;
}

static bool serve_join(void *context, rpc_call *call, const void *message, status *error) {
  meetings *self = context;
  const PbJoinRequest *request = message;
  if (!layout_check_name("job", request->job, error)) return false;
  if (request->rank >= request->ranks || request->ranks > MAX_RANKS) {
    return status_fail(error, STATUS_INVALID, "there is no rank %u of %u, where the limit is %d",
                       request->rank, request->ranks, MAX_RANKS);
  }
  size_t room = MINIMUM(MAX_NOTE_BYTES, MAX_ALL_NOTES_BYTES / request->ranks);
  if (strlen(request->address) + strlen(request->note) > room) {
    return status_fail(error, STATUS_EXHAUSTED, "address and note may have %zu bytes", room);
  }
  seat own = {.request = request};
  pthread_mutex_lock(&self->lock);
  job *meeting = find_job(self, request->job);
  if (!meeting) meeting = add_job(self, request->job);
  meeting->calls++;
  bool ok = join(self, meeting, call, &own, error);
  meeting->calls--;
  pthread_mutex_unlock(&self->lock);
  ok = ok && rpc_send(call, &own.answer->base, (rpc_data){0}, true, error);
  rpc_free(own.answer);
  return ok || status_wrap(error, "job '%s'", request->job);
}

static bool is_open(const exchange *round) {
  for (uint32_t i = 0; i < round->count; i++) {
    if (!round->shares[i].is_present || round->shares[i].attachment.len) return true;
  }
  return false;
}

// The oldest that nobody waits for, or NULL.
static exchange *recycle_round(job *meeting) {
  for (size_t i = 0; i < REMEMBERED_ROUNDS; i++) {
    exchange *round = &meeting->rounds[meeting->next_round++ % REMEMBERED_ROUNDS];
    if (is_open(round)) continue;
    forget_round(round);
    return round;
  }
  return NULL;
}

static exchange *find_round(job *meeting, const PbExchangeRequest *request, bool may_add,
                            status *error) {
  if (!meeting || !meeting->generation || meeting->generation != request->generation) {
    status_set(error, STATUS_CONFLICT, "generation %" PRIu64 " is over", request->generation);
    return NULL;
  }
  for (size_t i = 0; i < REMEMBERED_ROUNDS; i++) {
    exchange *round = &meeting->rounds[i];
    if (!round->name || strcmp(round->name, request->round) != 0) continue;
    if (round->count == request->part_count) return round;
    status_set(error, STATUS_CONFLICT, "round '%s' has %u parts, not %u", round->name, round->count,
               request->part_count);
    return NULL;
  }
  exchange *round = may_add ? recycle_round(meeting) : NULL;
  if (!round) {
    status_set(error, STATUS_EXHAUSTED, "round '%s' is %d rounds apart from another",
               request->round, REMEMBERED_ROUNDS);
    return NULL;
  }
  *round = (exchange){memory_string(request->round), memory_new(share, request->part_count),
                      request->part_count, request->part_count};
  return round;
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

// The answer's attachment is for free().
static bool sum_parts(meetings *self, job *meeting, rpc_call *call,
                      const PbExchangeRequest *request, PbExchangeResponse *answer, status *error) {
  exchange *round = find_round(meeting, request, true, error);
  for (size_t i = 0; round && i < request->n_parts; i++) add_share(round, request->parts[i]);
  pthread_cond_broadcast(&self->changed);
  while (round && round->missing) {
    round = await_change(self, call, error) ? find_round(meeting, request, false, error) : NULL;
  }
  if (!round) return false;
  for (uint32_t i = 0; i < round->count; i++) answer->sum += round->shares[i].value;
  share *wanted = request->fetching_case ? &round->shares[request->fetch] : NULL;
  if (wanted && wanted->attachment.len) {
    answer->attachment.len = wanted->attachment.len;
    answer->attachment.data = memory_copy(wanted->attachment.data, wanted->attachment.len);
    if (++wanted->fetches == round->count - 1) drop_attachment(wanted);
  }
  return true;
}

static bool check_exchange(const PbExchangeRequest *request, status *error) {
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

static bool serve_exchange(void *context, rpc_call *call, const void *message, status *error) {
  meetings *self = context;
  const PbExchangeRequest *request = message;
  if (!check_exchange(request, error)) return false;
  PbExchangeResponse response = PB_EXCHANGE_RESPONSE__INIT;
  pthread_mutex_lock(&self->lock);
  job *meeting = find_job(self, request->job);
  if (meeting) meeting->calls++;
  bool ok = sum_parts(self, meeting, call, request, &response, error);
  if (meeting) meeting->calls--;
  pthread_mutex_unlock(&self->lock);
  if (!ok) return status_wrap(error, "job '%.200s'", request->job);
  ok = rpc_send(call, &response.base, (rpc_data){0}, true, error);
  free(response.attachment.data);
  return ok;
}

rpc_service meetings_service(meetings *self) {
  static const rpc_method methods[] = {{"Join", serve_join}, {"Exchange", serve_exchange}, {0}};
  return (rpc_service){&pb_jobs__descriptor, methods, self};
}
