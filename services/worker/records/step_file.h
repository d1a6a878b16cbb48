// A file of a run with lines of JSON, each with a "step", in rising order.
#ifndef SERVICES_WORKER_RECORDS_STEP_FILE_H
#define SERVICES_WORKER_RECORDS_STEP_FILE_H

#include <jansson.h>
#include <stdint.h>

#include "services/worker/records/drafts.h"

// Starts as {0}.
typedef struct step_file {
  char *path;  // NULL unless it is open
  int descriptor;
} step_file;

// Opens it for appending, and drops the lines after `last_step`. *found_step is that of the last
// line that is left, or 0: the user may have cut or removed the file.
bool step_file_open(step_file *self, const drafts *fence, const char *name, int64_t last_step,
                    int64_t *found_step, status *error);
void step_file_close(step_file *self);

bool step_file_append(const step_file *self, const json_t *line, status *error);
bool step_file_sync(const step_file *self, status *error);

// Shows the whole lines to `visit`, newest first, until it returns false. One that is damaged is
// NULL.
typedef bool step_file_visitor(void *context, const json_t *line);
bool step_file_read_back(const step_file *self, step_file_visitor *visit, void *context,
                         status *error);

// That of the file's last whole line, or 0.
int64_t step_file_last_step(const char *out, const char *name);

static inline int64_t step_file_step(const json_t *line) {
  return json_integer_value(json_object_get(line, "step"));
}

#endif
