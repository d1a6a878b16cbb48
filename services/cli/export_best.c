#include "services/cli/export_best.h"

#include <string.h>

#include "services/base/memory.h"
#include "services/worker/recovery/retention.h"

static bool add_parts(survey *all, const connection *source, const char *name, status *error) {
  PbListRequest everything = PB_LIST_REQUEST__INIT;
  PbListResponse *list = NULL;
  bool ok = connection_ask(source, &everything, (void *)&list, error);
  for (size_t i = 0; ok && i < list->n_components; i++) {
    const PbJobPart *place = list->components[i]->definition->job_part;
    if (!place || strcmp(place->job, name) != 0) continue;
    PbDescribeRequest request = PB_DESCRIBE_REQUEST__INIT;
    request.component = list->components[i]->name;
    request.brief = request.commit_metadata = true;
    PbComponent *found;
    ok = connection_ask(source, &request, (void *)&found, error);
    if (ok) memory_append(all->found, all->count) = found;
  }
  rpc_free(list);
  return ok;
}

bool export_best_step(const connection_list *sources, const char *name, int64_t *step,
                      status *error) {
  survey all = {0};
  bool ok = true;
  for (size_t i = 0; ok && i < sources->count; i++) {
    ok = add_parts(&all, &sources->items[i], name, error);
  }
  *step = ok && all.count ? retention_best(&all) : -1;
  survey_clear(&all);
  return ok && (*step >= 0 || status_fail(error, STATUS_NOT_FOUND,
                                          "'%s' has no best commit here: that takes keep_best, an "
                                          "evaluation, and all of the job's services",
                                          name));
}
