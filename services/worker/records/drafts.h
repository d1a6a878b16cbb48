// Keeps a process that was given up for dead from writing in the run's folder when it comes back.
//
// What a process writes lies first in a hidden folder of its own, and is then moved into place. Its
// successor removes that folder, and moves a copy in place of the file that it has open.
#ifndef SERVICES_WORKER_RECORDS_DRAFTS_H
#define SERVICES_WORKER_RECORDS_DRAFTS_H

#include "services/base/status.h"

typedef struct drafts {
  const char *out;
  char *folder;
  int descriptor;  // of that very folder, and not of one that is made again under its name
} drafts;

// Fails unless this process still has its rank.
typedef bool drafts_check(const void *context, status *error);

// Call drafts_close after a failure too.
bool drafts_open(drafts *self, const char *out, drafts_check *check, const void *context,
                 status *error);
void drafts_close(drafts *self);

// A descriptor that appends to out/NAME, which no earlier process can write any more; or -1.
int drafts_take_file(const drafts *self, const char *name, status *error);

// Moves the folder NAME from the drafts to `out`. It replaces one only if that is of its kind: they
// have a file's name in common.
bool drafts_publish_folder(const drafts *self, const char *name, status *error);

#endif
