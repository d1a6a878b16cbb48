#include "services/worker/result.h"

#include <stdlib.h>

#include "services/base/fault.h"
#include "services/base/memory.h"
#include "services/worker/recovery/resume.h"
#include "services/worker/recovery/states.h"
#include "services/worker/stage/duty.h"

typedef struct last_step {
  team *team;
  duty *duties;  // by component
} last_step;

static bool pull_weights(void *context, size_t component, float *values, status *error) {
  const last_step *self = context;
  return team_pull(&self->team->parts[component], self->duties[component].version,
                   (PbView)PB_VIEW__INIT, values, crew_limits(self->team->crew), error);
}

bool result_write(team *owner, const drafts *fence, status *error) {
  char *folder = memory_format("%s/" JOB_MODEL_FOLDER, fence->folder);
  resume_point end = {.step = owner->schedule.steps};
  sampler draws = sampler_start(&owner->job->tasks);
  last_step last = {owner, duty_list(owner, &draws, end.step)};
  sampler_clear(&draws);
  state_list states = {0};
  bool ok = resume_read(owner, &end, error) && states_decode(end.states, 0, &states, error);
  workload_result result = {pull_weights, &last, states.items, states.count};
  ok = ok && owner->work->table->write_model(owner->work, folder, &result, error);
  fault_point("ending.model_written");
  ok = ok && drafts_publish_folder(fence, JOB_MODEL_FOLDER, error);
  state_list_clear(&states);
  resume_point_clear(&end);
  free(last.duties);
  free(folder);
  return ok;
}
