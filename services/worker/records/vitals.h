// This rank's metrics. They belong to the process, so they last while the job heals.
#ifndef SERVICES_WORKER_RECORDS_VITALS_H
#define SERVICES_WORKER_RECORDS_VITALS_H

#include <jansson.h>
#include <stdbool.h>

#include "proto/link.pb-c.h"
#include "services/base/page.h"

// The rank is about to train from one step to another.
void vitals_begin(int64_t step, int64_t steps);
void vitals_count_heal(void);

// From every rank, and from those that step components.
void vitals_count_step(int64_t step, double busy_seconds, double idle_seconds);
void vitals_note_report(const PbStageReport *report);

// From the rank that writes metrics.jsonl. The figures are named as there; they may be NULL.
void vitals_note_loss(double loss, double processed, bool are_examples, const json_t *figures);
void vitals_note_evaluation(const json_t *figures);

// A page_source that needs no context.
void vitals_write(page *target, void *unused);

#endif
