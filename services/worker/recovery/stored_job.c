#include "services/worker/recovery/stored_job.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/fault.h"
#include "services/base/memory.h"

static bool add_component(const team *owner, client *service, const PbComponent *listed,
                          stored_job *self, status *error) {
  const PbJobPart *place = listed->definition->job_part;
  if (!self->all.count) {
    self->all = (survey){memory_new(PbComponent *, place->count), place->count};
    self->services = memory_new(client *, place->count);
  }
  if (place->count != self->all.count || self->all.found[place->index]) {
    return status_fail(error, STATUS_CONFLICT, "'%s' on %s does not fit the job's other components",
                       listed->name, client_address(service));
  }
  self->services[place->index] = service;
  return survey_describe(owner, service, listed->name, true, &self->all.found[place->index],
                         error) ||
         team_judge(error);
}

bool stored_job_find(const team *owner, const char *name, stored_job *result, status *error) {
  *result = (stored_job){0};
  bool ok = true;
  for (size_t i = 0; ok && i < owner->job->service_count; i++) {
    PbListRequest message = PB_LIST_REQUEST__INIT;
    PbListResponse *list;
    ok = team_call(owner, owner->services[i], (client_request){&message}, (void *)&list, error);
    for (size_t j = 0; ok && j < list->n_components; j++) {
      const PbJobPart *place = list->components[j]->definition->job_part;
      if (!place || strcmp(place->job, name) != 0) continue;
      ok = add_component(owner, owner->services[i], list->components[j], result, error);
    }
    rpc_free(list);
  }
  return ok;
}

void stored_job_clear(stored_job *self) {
  survey_clear(&self->all);
  free((void *)self->services);
  self->services = NULL;
}

int64_t stored_job_step(const stored_job *self) {
  return self->all.count ? survey_newest_complete(&self->all) : -1;
}

bool stored_job_delete(const team *owner, const stored_job *self, status *error) {
  for (size_t i = 0; i < self->all.count; i++) {
    if (!self->all.found[i]) continue;
    PbDeleteRequest message = PB_DELETE_REQUEST__INIT;
    message.component = self->all.found[i]->name;
    message.generation = self->all.found[i]->generation;
    if (!team_call(owner, self->services[i], (client_request){&message}, NULL, error)) return false;
    fault_point("recut.deleted");
  }
  return true;
}
