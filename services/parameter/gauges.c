#include "services/parameter/gauges.h"

#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "services/rpc/message.h"

static void write_state(page *target, const PbComponent *own) {
  const struct {
    metric kind;
    uint64_t value;
  } figures[] = {
      {{"component_version", "Its steps."}, own->version},
      {{"component_durable_version", "The version that would survive a crash."},
       own->durable_version},
      {{"component_at_risk_seconds", "The age of that version, or 0 if it is the present one."},
       own->seconds_not_durable},
      {{"component_commit_failed", "1 if its last commit failed, and otherwise 0."},
       *own->commit_error != '\0'},
      {{"component_skipped_steps_total", "Steps whose gradient was not finite."},
       own->skipped_steps},
      {{"component_parameters", "The elements of its tensors."}, own->elements},
      {{"component_state_bytes", "The size of its weights and moments."}, own->state_bytes},
      {{"component_stashes", "The stashes that it holds."}, own->stash_count},
      {{"component_stash_bytes", "Their size in memory."}, own->stash_bytes},
  };
  for (size_t i = 0; i < ARRAY_LENGTH(figures); i++) {
    page_add(target, figures[i].kind, PAGE_LABELS("component", own->name),
             (double)figures[i].value);
  }
}

// Replicas on several hosts may listen on equal addresses, and two series must differ.
static char *name_holder(const PbComponent *own, size_t index) {
  const char *holder = own->copies[index]->holder;
  int namesakes = 0;
  for (size_t i = 0; i < index; i++) namesakes += !strcmp(own->copies[i]->holder, holder);
  return namesakes ? memory_format("%s (%d)", holder, namesakes + 1) : memory_string(holder);
}

static void write_copy(page *target, const PbComponent *own, size_t index) {
  const PbCopy *copy = own->copies[index];
  char *holder = name_holder(own, index);
  const char *const *labels = PAGE_LABELS("component", own->name, "holder", holder);
  page_add(target, (metric){"copy_lag_steps", "Steps that a replica or the mirror lacks."}, labels,
           (double)(own->version - copy->version));
  page_add(target, (metric){"copy_lag_seconds", "The age of its version, or 0 if it lacks none."},
           labels, (double)copy->seconds_behind);
  page_add(target, (metric){"copy_healthy", "1 if it has a copy and no problem, and otherwise 0."},
           labels, copy->exists && !*copy->problem);
  free(holder);
}

static void write_steps(page *target, component *each) {
  const char *const *labels = PAGE_LABELS("component", each->name);
  page_add_histogram(target,
                     (metric){"component_step_seconds", "Time to apply a step, and to log it."},
                     labels, &each->step_durations);
  pthread_mutex_lock(&each->lock);
  step_figures last = each->last_step;
  pthread_mutex_unlock(&each->lock);
  if (!last.has_norm) return;
  page_add(target, (metric){"component_gradient_norm", "That of its last step, before clipping."},
           labels, last.grad_norm);
  if (last.has_staleness) {
    page_add(
        target,
        (metric){"component_staleness_steps",
                 "Steps between the last gradient's weights and those that it was applied to."},
        labels, last.staleness);
  }
  if (last.has_gap) {
    page_add(target, (metric){"component_gap", "The gap between those weights."}, labels, last.gap);
  }
}

static void write_component(component *each, void *target) {
  PbDescribeRequest request = PB_DESCRIBE_REQUEST__INIT;
  request.brief = true;
  PbComponent *own = component_describe(each, &request, &(status){0});
  if (!own) return;
  write_state(target, own);
  write_steps(target, each);
  for (size_t i = 0; i < own->n_copies; i++) write_copy(target, own, i);
  rpc_free(own);
}

static double folder_bytes(char *folder) {
  FTS *tree = fts_open((char *[]){folder, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
  if (!tree) return NAN;
  double bytes = 0;
  for (const FTSENT *entry; (entry = fts_read(tree));) {
    if (entry->fts_info == FTS_F) bytes += (double)entry->fts_statp->st_size;
  }
  fts_close(tree);
  return bytes;
}

static void write_disk(page *target, char *folder) {
  page_add(target, (metric){"service_store_bytes", "The size of the store's files."}, NULL,
           folder_bytes(folder));
  struct statvfs disk;
  if (statvfs(folder, &disk)) return;
  page_add(target, (metric){"service_disk_free_bytes", "Room that is left on the store's disk."},
           NULL, (double)disk.f_bavail * (double)disk.f_frsize);
  page_add(target, (metric){"service_disk_bytes", "The size of that disk."}, NULL,
           (double)disk.f_blocks * (double)disk.f_frsize);
}

void gauges_write(page *target, void *context) {
  const gauges *self = context;
  resources *shared = &self->components->shared;
  catalog_each(self->components, write_component, target);
  page_add(target, (metric){"service_memory_bytes", "Memory that the service's tensors take."},
           NULL, (double)buffer_bytes_in_use());
  page_add(target, (metric){"service_memory_budget_bytes", "Past this, they lie in the store."},
           NULL, (double)shared->room.memory_bytes);
  write_disk(target, self->folder);
  if (!shared->leader) return;
  pthread_mutex_lock(&self->components->lock);
  bool follows = !*shared->leader_error.message;
  pthread_mutex_unlock(&self->components->lock);
  page_add(target,
           (metric){"service_following", "1 if this replica follows its leader, and otherwise 0."},
           NULL, follows);
}
