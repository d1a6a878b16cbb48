// A run's progress for people: a bar on a terminal, otherwise a plain line every few seconds.
#ifndef SERVICES_WORKER_RECORDS_PROGRESS_H
#define SERVICES_WORKER_RECORDS_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct progress {
  FILE *stream;
  bool has_bar;
  int64_t steps, tokens_per_step;
  bool counts_examples;  // in place of tokens
  int64_t step;          // the latest, or 0
  double loss;
  double recent_steps, recent_seconds, recent_tokens;  // sums in which older steps fade
  int64_t shown_step;
  double shown_at, summarized_at;
} progress;

// Whether it is a terminal that takes the codes to draw over earlier text.
bool progress_can_redraw(FILE *stream);

progress progress_start(FILE *stream, int64_t steps, int64_t tokens_per_step);
void progress_step(progress *self, int64_t step, double loss, double seconds);
void progress_validation(progress *self, int64_t step, const char *name, double value);

// Before a step: prints a line about it if one is due, as it is at the last step.
void progress_summary(progress *self, int64_t step, const char *line);

// Leaves the latest step on a line of its own.
void progress_end(progress *self);

#endif
