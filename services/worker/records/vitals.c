#include "services/worker/records/vitals.h"

#include <pthread.h>
#include <string.h>

#include "services/base/memory.h"

#define TASK_LOSS "loss/"

typedef struct vitals {
  double step, steps, heals, busy_seconds, idle_seconds;
  bool has_report, has_loss, are_examples;
  PbStageReport report;
  double skipped_steps, loss, processed;
  json_t *task_losses, *evaluation;
} vitals;

static meter step_durations;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // held only to copy figures
static vitals own;

void vitals_begin(int64_t step, int64_t steps) {
  pthread_mutex_lock(&lock);
  own.step = (double)step;
  own.steps = (double)steps;
  pthread_mutex_unlock(&lock);
}

void vitals_count_heal(void) {
  pthread_mutex_lock(&lock);
  own.heals++;
  pthread_mutex_unlock(&lock);
}

void vitals_count_step(int64_t step, double busy_seconds, double idle_seconds) {
  meter_add(&step_durations, busy_seconds + idle_seconds);
  pthread_mutex_lock(&lock);
  own.step = (double)step;
  own.busy_seconds += busy_seconds;
  own.idle_seconds += MAXIMUM(idle_seconds, 0);
  pthread_mutex_unlock(&lock);
}

void vitals_note_report(const PbStageReport *report) {
  pthread_mutex_lock(&lock);
  double earlier_gap = own.has_report ? own.report.gap : NAN;
  own.has_report = true;
  own.report = *report;
  if (isnan(report->gap)) own.report.gap = earlier_gap;
  own.skipped_steps += report->skipped != 0;
  pthread_mutex_unlock(&lock);
}

static void keep(json_t **kept, const json_t *figures) {
  if (!figures) return;
  if (!*kept) *kept = json_object();
  json_object_update_new(*kept, json_deep_copy(figures));
}

void vitals_note_loss(double loss, double processed, bool are_examples, const json_t *figures) {
  pthread_mutex_lock(&lock);
  own.has_loss = true;
  own.loss = loss;
  own.processed += processed;
  own.are_examples = are_examples;
  keep(&own.task_losses, figures);
  pthread_mutex_unlock(&lock);
}

void vitals_note_evaluation(const json_t *figures) {
  pthread_mutex_lock(&lock);
  keep(&own.evaluation, figures);
  pthread_mutex_unlock(&lock);
}

// Of the figures, those whose names have the prefix, which the label leaves out.
static void write_named(page *target, metric kind, const char *label, const char *prefix,
                        json_t *figures) {
  const char *name;
  json_t *value;
  json_object_foreach(figures, name, value) {
    if (strncmp(name, prefix, strlen(prefix)) != 0) continue;
    page_add(target, kind, PAGE_LABELS(label, name + strlen(prefix)),
             json_is_number(value) ? json_number_value(value) : NAN);
  }
}

static void write_figures(page *target, const vitals *now) {
  const PbStageReport *report = &now->report;
  const struct {
    metric kind;
    double value;
    bool is_known;
  } figures[] = {
      {{"worker_step", "The last step that this rank ended."}, now->step, true},
      {{"worker_final_step", "The job's steps."}, now->steps, now->steps > 0},
      {{"worker_heals_total", "Times that it lost a rank or a service, and went back to a commit."},
       now->heals,
       true},
      {{"worker_busy_seconds_total", "Time in which it computed."}, now->busy_seconds, true},
      {{"worker_idle_seconds_total", "The rest of its steps' time."}, now->idle_seconds, true},
      {{"worker_skipped_steps_total", "Its steps whose gradient was not finite."},
       now->skipped_steps,
       true},
      {{"worker_gradient_norm", "That of its stage's last step, before clipping."},
       sqrt(report->squared_norm),
       now->has_report},
      {{"worker_learning_rate", "That step's rate."}, report->rate, now->has_report},
      {{"worker_staleness_steps", "That step's staleness."}, report->staleness, now->has_report},
      {{"worker_gap", "The last gap that was measured."},
       report->gap,
       now->has_report && !isnan(report->gap)},
      {{"job_loss", "The last step's training loss."}, now->loss, now->has_loss},
      {{"job_tokens_total", "Tokens that the job trained on while this process ran."},
       now->processed,
       now->has_loss && !now->are_examples},
      {{"job_examples_total", "Examples, where the job counts those."},
       now->processed,
       now->has_loss && now->are_examples},
  };
  for (size_t i = 0; i < ARRAY_LENGTH(figures); i++) {
    if (figures[i].is_known) page_add(target, figures[i].kind, NULL, figures[i].value);
  }
}

void vitals_write(page *target, void *unused) {
  (void)unused;
  pthread_mutex_lock(&lock);
  vitals now = own;
  now.task_losses = json_deep_copy(own.task_losses);
  now.evaluation = json_deep_copy(own.evaluation);
  pthread_mutex_unlock(&lock);
  write_figures(target, &now);
  page_add_histogram(target, (metric){"worker_step_seconds", "Time from one step to the next."},
                     NULL, &step_durations);
  write_named(target, (metric){"job_task_loss", "The last training loss of each task."}, "task",
              TASK_LOSS, now.task_losses);
  write_named(target, (metric){"job_validation", "The last evaluation's figures, such as loss."},
              "figure", "", now.evaluation);
  json_decref(now.task_losses);
  json_decref(now.evaluation);
}
