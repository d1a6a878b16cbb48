// A run's files of JSON lines, read once from start to end in constant memory.
#ifndef SERVICES_REPORT_LINES_H
#define SERVICES_REPORT_LINES_H

#include <jansson.h>

#include "services/base/status.h"

// `text` ends with a NUL. Returns false if the line is damaged.
typedef bool lines_visitor(void *context, const char *text);

// A missing file has no lines. Damaged ones get a sentence in the array `notes`, but for a last one
// that is not finished: its writer is still at it, or was killed.
bool lines_read(const char *folder, const char *name, lines_visitor *visit, void *context,
                json_t *notes, status *error);

#endif
