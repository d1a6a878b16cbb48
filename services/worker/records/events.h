// A run's events.jsonl: each start of training, and how it ended. Unlike the files of steps it
// keeps its lines when the job goes back to a commit. No failure to write it reaches the job.
#ifndef SERVICES_WORKER_RECORDS_EVENTS_H
#define SERVICES_WORKER_RECORDS_EVENTS_H

#include "services/worker/records/step_file.h"

#define EVENTS_FILE "events.jsonl"

// Starts as {0}, and in that state records nothing. The file is locked while it is open.
typedef struct events {
  step_file file;
} events;

// Records that training starts from the commit of `step`. Call it while metrics.jsonl still has the
// steps that are to be done again. Takes `settings`.
void events_open(events *self, const drafts *fence, int64_t step, json_t *settings);

// Records the end, as "finish", "pause", "break" or "failure". `cause` may be NULL.
void events_close(events *self, const char *event, int64_t step, const char *cause);

// Those of the last start, or NULL. The caller owns them.
json_t *events_last_settings(const char *out);

// For the program that watches over the job's processes.
void events_add_death(const char *out, const char *cause);

// A JSON string for any bytes. Those that are not UTF-8 become \xNN.
json_t *events_text(const char *text);

#endif
