// The sums that the ranks of one generation exchange. It does no I/O and no locking.
#ifndef SERVICES_PARAMETER_ROUNDS_H
#define SERVICES_PARAMETER_ROUNDS_H

#include "proto/jobs.pb-c.h"
#include "services/base/status.h"

enum { MAX_RANKS = 4096, REMEMBERED_ROUNDS = 256 };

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

// Starts as {0}.
typedef struct rounds {
  exchange ring[REMEMBERED_ROUNDS];
  size_t next;
} rounds;

void rounds_clear(rounds *self);

// The request's round, or NULL.
exchange *rounds_find(rounds *self, const PbExchangeRequest *request, bool may_add, status *error);

// A request must pass this before any other function gets it.
bool exchange_check(const PbExchangeRequest *request, status *error);

// Takes the request's parts, unless it has them.
void exchange_give(exchange *self, const PbExchangeRequest *request);

// The answer's attachment is for free().
void exchange_answer(exchange *self, const PbExchangeRequest *request, PbExchangeResponse *answer);

#endif
