#include "services/worker/job/job_pipeline.h"

#include <inttypes.h>
#include <string.h>

#include "kernels/update/update.h"
#include "services/base/memory.h"

enum { DEFAULT_LAG = 1, MAX_LAG = 65536, LONG_WARMUP_STEPS = 100 };

// A service's step and a token both cost in proportion to the parameters. On an H100 beside 16
// cores, the step with its transfers takes as long as 22,000 tokens of a small model. Larger ones
// use the GPU better, and many hosts are slower.
enum { TOKENS_IN_A_SERVICE_STEP = 65536 };

static bool names(const job *self, const char *name) {
  return keys_lookup(json_object_get(self->document, "pipeline"), name) != NULL;
}

// Staleness costs quality where weights are more than a step late, and in a run's first steps,
// which only a warm-up tells from the rest.
static schedule_kind choose_schedule(const job *self, int64_t warmup_steps) {
  static const char *const async_keys[] = {"lag",         "predict",     "stash",
                                           "flush_first", "flush_every", "gap_aware"};
  for (size_t i = 0; i < ARRAY_LENGTH(async_keys); i++) {
    if (names(self, async_keys[i])) return SCHEDULE_ASYNC;
  }
  return self->step_every >= self->stages && warmup_steps >= LONG_WARMUP_STEPS ? SCHEDULE_ASYNC
                                                                               : SCHEDULE_SYNC;
}

bool job_leaves_lag_open(const job *self) {
  return self->schedule == SCHEDULE_ASYNC && !self->tasks.count && !names(self, "lag");
}

// Past half a step, `step` is hardly staler, and it needs one set of weights a step, not two. The
// size of a PyTorch task's micro-batches is not known.
int64_t job_gpu_lag(const job *self) {
  if (self->step_every < self->stages) return self->lag;
  if (self->torch.task) return JOB_LAG_STEP;
  int64_t tokens = self->micro_batch * self->length;
  int64_t lag = (TOKENS_IN_A_SERVICE_STEP + tokens - 1) / tokens;
  return 2 * lag + self->stages - 1 <= self->step_every ? lag : JOB_LAG_STEP;
}

static bool settle_lag(job *self, const json_t *lag, status *error) {
  if (json_is_string(lag) && !strcmp(json_string_value(lag), "step")) {
    self->lag = JOB_LAG_STEP;
    return true;
  }
  self->lag = lag ? json_integer_value(lag) : DEFAULT_LAG;
  // The first stage predicts ceil((stages - 1 + lag) / step_every) steps ahead, or one more.
  int64_t most = MINIMUM((UPDATE_MAX_AHEAD - 1) * self->step_every - (self->stages - 1), MAX_LAG);
  if (!lag || (json_is_integer(lag) && self->lag >= 0 && self->lag <= most)) return true;
  return status_fail(error, STATUS_INVALID,
                     "pipeline.lag must be 'step' or a whole number in [0, %" PRId64 "]", most);
}

static bool check_placement(const job *self, status *error) {
  bool is_valid = (int64_t)json_array_size(self->placement) == self->stages;
  for (size_t i = 0; is_valid && i < (size_t)self->stages; i++) {
    const json_t *number = json_array_get(self->placement, i);
    is_valid = json_is_integer(number) && json_integer_value(number) >= 0 &&
               json_integer_value(number) < JOB_MAX_STAGES;
  }
  return !self->placement || is_valid ||
         status_fail(error, STATUS_INVALID,
                     "pipeline.placement must list a device in [0, %d) for each of the %" PRId64
                     " stages",
                     JOB_MAX_STAGES, self->stages);
}

bool job_settle_pipeline(job *self, const json_t *lag, status *error) {
  if (!check_placement(self, error) || !settle_lag(self, lag, error)) return false;
  int64_t warmup_steps =
      (int64_t)MINIMUM(json_number_value(json_object_get(self->lr_schedule, "warmup_steps")), 1e9);
  if ((int)self->schedule == JOB_SCHEDULE_AUTO)
    self->schedule = choose_schedule(self, warmup_steps);
  bool is_async = self->schedule == SCHEDULE_ASYNC;
  if (self->clip == JOB_CLIP_AUTO) self->clip = is_async ? JOB_CLIP_PROPORTIONAL : JOB_CLIP_GLOBAL;
  // A job that names its predictor gets that method as it was published, and no further remedy.
  bool has_remedies = is_async && !names(self, "predict");
  if (!names(self, "look_ahead")) self->look_ahead = has_remedies && !self->nag;
  if (!names(self, "flush_first")) self->flush_first = has_remedies ? 2 * warmup_steps : 0;
  return !(self->nag || self->look_ahead) || self->predict != JOB_PREDICT_NONE ||
         status_fail(error, STATUS_INVALID,
                     "nag and look_ahead need a pipeline.predict other than none");
}
