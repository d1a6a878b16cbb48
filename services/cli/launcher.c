#include "services/cli/launcher.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/address.h"
#include "services/base/memory.h"

// The names of a launcher's variables; NULL for those that it lacks.
typedef struct launcher {
  const char *rank, *ranks, *local_rank, *local_ranks;
  const char *node;  // where local_ranks lists all nodes: this one's position
} launcher;

// The innermost first, since torchrun often runs under one of the others.
static const launcher launchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE", "SLURM_NODEID"},
    {"JOB_COMPLETION_INDEX", "WEIGHPOINT_RANKS"},
};

static const char *variable(const char *name) {
  const char *text = name ? getenv(name) : NULL;
  return text && *text ? text : NULL;
}

// Leaves *value as it is if the variable is not set.
static bool read_count(const char *name, int64_t *value, status *error) {
  const char *text = variable(name);
  if (!text) return true;
  char *end;
  *value = strtoll(text, &end, 10);
  if (!*end && *value >= 0) return true;
  return status_fail(error, STATUS_INVALID, "$%s must be a whole number, not '%s'", name, text);
}

// One count of a list in Slurm's form, where "2(x3),1" stands for 2, 2, 2, 1. 0 if it has none.
static int64_t count_on_node(const char *list, int64_t node) {
  while (list) {
    char *end;
    int64_t count = strtoll(list, &end, 10);
    int64_t repeats = strncmp(end, "(x", 2) ? 1 : strtoll(end + 2, &end, 10);
    if (node < repeats) return count;
    node -= MAXIMUM(repeats, 0);
    const char *comma = strchr(end, ',');
    list = comma ? comma + 1 : NULL;
  }
  return 0;
}

static bool read_local_place(const launcher *source, worker_options *options, status *error) {
  int64_t local_rank = 0;
  int64_t node = 0;
  if (!read_count(source->local_rank, &local_rank, error) ||
      !read_count(source->node, &node, error)) {
    return false;
  }
  int64_t local_ranks = count_on_node(variable(source->local_ranks), node);
  options->local_rank = (int)MINIMUM(local_rank, JOB_MAX_RANKS - 1);
  options->local_ranks = (int)MINIMUM(MAXIMUM(local_ranks, options->local_rank + 1), JOB_MAX_RANKS);
  return true;
}

static const char *size_keys(const job *plan) {
  return plan->replicas > 1 ? "pipeline.stages times pipeline.replicas" : "pipeline.stages";
}

static bool read_rank(const launcher *source, const job *plan, int64_t *rank, status *error) {
  int64_t ranks = job_ranks(plan);
  if (!read_count(source->rank, rank, error) || !read_count(source->ranks, &ranks, error)) {
    return false;
  }
  if (ranks != job_ranks(plan)) {
    return status_fail(error, STATUS_INVALID,
                       "$%s is %" PRId64 ", but %s is %" PRId64 ": start one worker for each stage",
                       source->ranks, ranks, size_keys(plan), job_ranks(plan));
  }
  if (*rank < 0 && ranks == 1) *rank = 0;
  return *rank >= 0 || status_fail(error, STATUS_INVALID,
                                   "worker needs --rank N, or one of $RANK, $SLURM_PROCID and "
                                   "$JOB_COMPLETION_INDEX");
}

static const launcher *find_launcher(void) {
  static const launcher none;
  for (size_t i = 0; i < ARRAY_LENGTH(launchers); i++) {
    if (variable(launchers[i].rank)) return &launchers[i];
  }
  return &none;
}

int launcher_local_rank(void) {
  int64_t local_rank = 0;
  bool is_known = read_count(find_launcher()->local_rank, &local_rank, &(status){0});
  return is_known ? (int)MINIMUM(local_rank, JOB_MAX_RANKS - 1) : 0;
}

bool launcher_place(int64_t rank, worker_options *options, status *error) {
  const launcher *source = find_launcher();
  int64_t ranks = job_ranks(options->job);
  if (rank < 0 && !read_rank(source, options->job, &rank, error)) return false;
  if (rank >= ranks) {
    return status_fail(error, STATUS_INVALID,
                       "there is no rank %" PRId64 ": %s is %" PRId64 ", and ranks count from 0",
                       rank, size_keys(options->job), ranks);
  }
  options->rank = (int)rank;
  if (!address_is_loopback(options->host)) return read_local_place(source, options, error);
  // Stages that meet over loopback are all on this machine.
  options->local_rank = (int)rank;
  options->local_ranks = (int)ranks;
  return true;
}
