// A stage as a gRPC service, whose weights a parameter service keeps and steps.
//
// The stage's module gets and gives bundles (bundle.h) in the host's memory, the latter through its
// outlet. It need keep nothing from a forward: backward gets the inputs and the mode again, and
// with NULL gradients wants only those of the inputs. After a forward without `will_repeat`, the
// next pass may well be the backward of the same bundle. Its state has its random numbers too, and
// a forward must change that state if it draws any, or if the rows of its batch affect each other.
#ifndef SERVICES_WORKER_SERVING_SERVING_H
#define SERVICES_WORKER_SERVING_SERVING_H

#include "services/worker/serving/bundle.h"
#include "services/worker/worker.h"

typedef struct serving_schema {
  bundle_form inputs, outputs;
} serving_schema;

typedef struct serving_settings {
  const char *listen;
  int64_t min_batch, max_batch, max_queue;
  double batch_wait, lease;  // seconds
  size_t max_kept_bytes;
  bool is_frozen;
} serving_settings;

typedef struct serving_options {
  const worker_options *worker;
  const serving_settings *settings;
  const serving_schema *schema;  // is read once the module is open
  bool has_own_service;          // which asks for no credentials
} serving_options;

// Resumes from the last commit, prints "listening on HOST:PORT", and serves until `stop` is raised.
// Then it commits.
bool serving_run(const serving_options *options, status *error);

#endif
