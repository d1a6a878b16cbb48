// The files in a run's trace/: one for each start of a rank, named rankN-MICROSECONDS. A file is a
// line of JSON that describes the rank, and then a ring of records, in which the newest replace the
// oldest.
#ifndef SERVICES_WORKER_RECORDS_TRACE_FORMAT_H
#define SERVICES_WORKER_RECORDS_TRACE_FORMAT_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "services/base/random.h"

#define TRACE_FOLDER "trace"

enum { TRACE_FORMAT = 1, TRACE_CAPACITY = 16384 };

typedef enum trace_kind {
  // The number of these is the micro-batch's: from 0 up, or in an evaluation from -1 down.
  TRACE_FORWARD,
  TRACE_RECOMPUTE,
  TRACE_BACKWARD,
  TRACE_EVALUATE,
  TRACE_WAIT_INPUT,
  TRACE_WAIT_GRADIENT,
  TRACE_WAIT_LINK,
  TRACE_WAIT_STEPPER,
  // These have none.
  TRACE_WAIT_WEIGHTS,
  TRACE_WAIT_RANKS,
  TRACE_PULL,
  // That of these is the step's.
  TRACE_PUSH,
  TRACE_MEASURE,
  TRACE_STEP,
  TRACE_STEP_AND_COMMIT,
  TRACE_COMMIT,
  TRACE_KINDS
} trace_kind;

// What a span of time was spent on. The kind says which of the rest it has.
typedef struct trace_mark {
  int32_t kind;
  int32_t component;
  int64_t number;
  int64_t version;  // of the weights that it used, or that it made
  int64_t ahead;
} trace_mark;

typedef struct trace_record {
  trace_mark mark;
  int64_t began_ns, ended_ns;  // since 1970
  int64_t thread;
  uint64_t check;  // tells a record that a crash or a reader has caught half written
} trace_record;

static inline uint64_t trace_check(const trace_record *record) {
  uint64_t words[offsetof(trace_record, check) / sizeof(uint64_t)];
  memcpy(words, record, sizeof words);
  uint64_t check = 0;
  for (size_t i = 0; i < sizeof words / sizeof *words; i++) check = random_bits(check, words[i]);
  return check;
}

#endif
