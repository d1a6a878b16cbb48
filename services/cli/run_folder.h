// A job's `out`: held by one run at a time, and used only by the job that began it.
#ifndef SERVICES_CLI_RUN_FOLDER_H
#define SERVICES_CLI_RUN_FOLDER_H

#include "services/worker/job/job.h"

#define RUN_FOLDER_STATE "state"    // the store of its own service
#define RUN_FOLDER_TEXT "text.txt"  // the built-in job's
#define RUN_FOLDER_REPORT "report.html"

typedef struct run_folder {
  const char *out;
  char *state, *model;
  json_t *identity;  // of the run in it, whose "name" is the one to use
  bool is_new;       // this process began the run
  bool was_created;  // and made the folder
  int lock;          // children inherit it, so the folder is held until the last of them is gone
  int metrics;       // a new run's file, which shows its steps even if the user moves it away
} run_folder;

// Takes the folder, and records the job in it if it is empty. A refusal changes nothing.
// `is_mirrored`: the job's mirror has its state. Call run_folder_release after a failure too.
bool run_folder_claim(const job *plan, json_t *facts, bool is_mirrored, run_folder *self,
                      status *error);

// A run that this process began and that has no step to show is removed, so that it does not stand
// in the way of a corrected job.
void run_folder_release(run_folder *self);

bool run_folder_exists(const char *out);

// What job_identity gave for the run in a folder, which has a "name", or NULL. The caller owns it.
json_t *run_folder_read_identity(const char *out, status *error);

#endif
