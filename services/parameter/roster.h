// Which process has each rank of a job, and the job's generation. It does no I/O and no locking.
#ifndef SERVICES_PARAMETER_ROSTER_H
#define SERVICES_PARAMETER_ROSTER_H

#include "services/parameter/rounds.h"

// A waiting Join call.
typedef struct seat {
  const PbJoinRequest *request;
  PbJoinResponse *answer;  // for rpc_free
  bool is_displaced;
  uint64_t confirmed_at;  // the roster's `arrivals`
} seat;

typedef struct holder {
  uint64_t tenure;
  uint64_t note_digest;
  seat *waiting;
} holder;

// Starts as {0}.
typedef struct roster {
  holder *holders;  // by rank
  uint32_t ranks, seated;
  uint64_t arrivals;
  int attendants;

  uint64_t generation;  // the latest, or 0
  bool is_over, is_pausing;
  char failure[STATUS_MESSAGE_BYTES];  // that ended it, or empty
  rounds rounds;
} roster;

void roster_clear(roster *self);

// Whether the caller would disturb a living job that is not its own.
bool roster_is_stranger(const roster *self, const PbJoinRequest *request);

// The seat gets its answer, or is displaced, now or at a later call. `now` grows with time, also
// over a restart of the service.
bool roster_take_seat(roster *self, seat *own, uint64_t now, status *error);

// These two are for a seat that has no answer and is not displaced. A generation begins once every
// caller has been seen to be still there since the last one came, and the first then returns true.
bool roster_confirm_seat(roster *self, seat *own);
void roster_leave_seat(roster *self, const seat *own);

bool roster_check_generation(const roster *self, uint64_t generation, status *error);

void roster_announce(roster *self, const PbAnnounceRequest *request);

bool roster_refuse_displaced(uint32_t rank, status *error);

#endif
