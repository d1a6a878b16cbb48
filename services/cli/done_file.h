// `worker --done-file`: the ranks end together, and know of the end without the services. A service
// beside a worker ends with it, and the model cannot be written without all of them.
#ifndef SERVICES_CLI_DONE_FILE_H
#define SERVICES_CLI_DONE_FILE_H

#include <pthread.h>
#include <stdatomic.h>

#include "services/cli/command.h"

// The caller sets the first two, and the rest starts as 0.
typedef struct done_file {
  const char *path;   // with NULL, nothing here has an effect
  atomic_bool *stop;  // the rank's, which is raised when the file appears
  pthread_t watcher;
} done_file;

bool done_file_exists(const done_file *self);
bool done_file_watch(done_file *self, status *error);

// Ends the watch, and gives the rank's outcome from that of its training. If that is done, the
// writer makes the file, and the others wait for it or for `stop`.
outcome done_file_end(done_file *self, outcome trained, bool is_writer, status *error);

#endif
