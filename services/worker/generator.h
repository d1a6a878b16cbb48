// Text from a model or an adapter, token by token.
#ifndef SERVICES_WORKER_GENERATOR_H
#define SERVICES_WORKER_GENERATOR_H

#include "services/worker/data/tokenizer.h"
#include "services/worker/job/job.h"
#include "services/worker/models/sampling.h"

typedef struct generator generator;

typedef struct generator_options {
  const char *model;  // a model's folder or its name on the hub, or an adapter's folder
  const char *base;   // for an adapter, in place of the model that it names
  job_device device;
  job_precision precision;
  int64_t threads;  // 0 for as many as are of use
  sampling choice;
  int64_t seed;
  int64_t max_tokens;  // in each continuation
  double max_seconds;  // likewise; 0 for no limit
} generator_options;

generator *generator_open(const generator_options *options, status *error);
void generator_close(generator *self);  // accepts NULL

tokenizer *generator_tokenizer(generator *self);
int64_t generator_context(const generator *self);

// Gets each token's text as soon as it is known.
typedef bool generator_sink(void *context, const char *bytes, size_t size, status *error);

typedef struct generator_report {
  int64_t tokens;
  bool ended;                      // by the model's choice, and not at a limit
  double prompt_seconds, seconds;  // until the first token, and from there on
} generator_report;

// The prompt is the tokenizer's latest. What it shares with the last call's tokens costs nothing.
bool generator_continue(generator *self, const token_list *prompt, generator_sink *sink,
                        void *context, generator_report *report, status *error);

#endif
