// How a job's ranks come to agree on where training starts.
#ifndef SERVICES_WORKER_RECOVERY_RESUME_H
#define SERVICES_WORKER_RECOVERY_RESUME_H

#include "services/worker/team.h"

typedef struct resume_point {
  int64_t step;
  json_t *progress;  // the last stage's metadata in that commit, or NULL; the caller owns it
  json_t *states;    // likewise: by stage, as states.h has them
} resume_point;

// Takes the components back to the newest complete commit, or creates them. It sets the parts'
// services and generations, and the team's precision: that of the run so far, or else the one that
// rank 0 came with. If any rank `is_running`, which is to have trained in this process, a job that
// the services lack is waited for.
bool resume_run(team *self, const json_t *identity, bool is_running, resume_point *result,
                status *error);

// Whether the services are at the job's last commit. It needs no other rank.
bool resume_is_finished(team *self, const json_t *identity);

// Reads the rest of a point whose step is set, from that commit.
bool resume_read(team *self, resume_point *result, status *error);
void resume_point_clear(resume_point *self);

#endif
