#include "services/worker/stage/tally.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"
#include "services/worker/recovery/states.h"

// Takes `own`. The caller clears *all, also on failure.
static bool gather(const team *owner, const char *purpose, int64_t step, module_bytes own,
                   state_list *all, status *error) {
  *all = state_list_create((size_t)owner->job->replicas);
  all->items[owner->replica] = own;
  return team_gather_replicas(owner, purpose, step, all->items, error);
}

// Rows of examples end in padding, which speeds do not count.
static bool steps_vary(const job *settings) {
  return job_batches_vary(settings) || settings->data.prepare.model_folder;
}

static bool sum_replicas(const team *owner, int64_t step, tally *sums, status *error) {
  return team_sum_replicas(owner, "loss", step, &sums->loss, error) &&
         team_sum_replicas(owner, "count", step, &sums->count, error) &&
         (!steps_vary(owner->job) ||
          team_sum_replicas(owner, "processed", step, &sums->processed, error));
}

// Each rank's mean loss counts the same, as its gradient does.
static bool sum_tasks(const team *owner, const sampler *place, tally *sums, journal *record,
                      status *error) {
  state_list all;
  module_bytes own = {memory_copy(sums, sizeof *sums), sizeof *sums};
  bool ok = gather(owner, "losses", place->step, own, &all, error);
  double *losses = memory_new(double, all.count);
  *sums = (tally){.count = (double)all.count};
  for (size_t rank = 0; ok && rank < all.count; rank++) {
    const tally *each = all.items[rank].data;
    ok = all.items[rank].size == sizeof *each ||
         status_fail(error, STATUS_INTERNAL, "rank %zu has sent no loss", rank);
    if (!ok) break;
    losses[rank] = each->loss / each->count;
    sums->loss += losses[rank];
    sums->processed += each->processed;
  }
  if (ok && record->metrics) mix_record(&record->mix, place, losses);
  free(losses);
  state_list_clear(&all);
  return ok;
}

bool tally_step(const team *owner, const sampler *place, int64_t step, tally own, journal *record,
                double *count, status *error) {
  bool has_tasks = owner->job->tasks.count > 0;
  tally sums = own;
  bool ok = has_tasks ? sum_tasks(owner, place, &sums, record, error)
                      : sum_replicas(owner, step, &sums, error);
  record->loss = sums.loss / sums.count;
  record->processed = steps_vary(owner->job) ? sums.processed : 0;
  *count = has_tasks ? own.count : sums.count;
  return ok;
}

void tally_add_task(json_t *figures, const char *task, json_t *own) {
  const char *name;
  json_t *value;
  json_object_foreach(own, name, value) {
    char *label = memory_format("%s/%s", name, task);
    json_object_set(figures, label, value);
    free(label);
  }
}

static void add_mean_loss(const task_table *tasks, json_t *figures) {
  double sum = 0;
  double count = 0;
  for (size_t i = 0; i < tasks->count; i++) {
    char *label = memory_format("loss/%s", tasks->tasks[i].name);
    const json_t *loss = json_object_get(figures, label);
    if (loss) sum += json_is_number(loss) ? json_number_value(loss) : NAN;
    count += loss != NULL;
    free(label);
  }
  if (count) json_object_set_new(figures, "loss", metrics_number(sum / count));
}

bool tally_tasks(const team *owner, int64_t step, json_t *figures, status *error) {
  char *text = json_dumps(figures, JSON_COMPACT);
  state_list all;
  bool ok = gather(owner, "figures", step, (module_bytes){text, strlen(text)}, &all, error);
  for (size_t rank = 0; ok && rank < all.count; rank++)
    json_object_update_new(figures,
                           json_loadb(all.items[rank].data, all.items[rank].size, 0, NULL));
  add_mean_loss(&owner->job->tasks, figures);
  state_list_clear(&all);
  return ok;
}
