#include "services/worker/records/progress.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "services/base/clock.h"
#include "services/base/log.h"
#include "services/base/memory.h"

#define CLEAR_LINE "\r\033[K"

enum { MIN_BAR_CELLS = 5, MAX_BAR_CELLS = 30, DEFAULT_COLUMNS = 80 };
static const double bar_interval_seconds = 0.1;
static const double line_interval_seconds = 5;
static const double summary_interval_seconds = 10;
static const double fading = 0.95;  // a step's weight in the speed, against the next one's

bool progress_can_redraw(FILE *stream) {
  const char *terminal = getenv("TERM");
  return isatty(fileno(stream)) && !(terminal && !strcmp(terminal, "dumb"));
}

progress progress_start(FILE *stream, int64_t steps, int64_t tokens_per_step) {
  return (progress){.stream = stream,
                    .has_bar = !log_is_json() && progress_can_redraw(stream),
                    .steps = steps,
                    .tokens_per_step = tokens_per_step,
                    .shown_at = -INFINITY,
                    .summarized_at = clock_seconds()};
}

static char *describe(const progress *self) {
  double step_seconds = fmax(self->recent_seconds / self->recent_steps, 1e-9);
  int64_t left = (int64_t)ceil((double)(self->steps - self->step) * step_seconds);
  char hours[32] = "";
  if (left >= 3600) snprintf(hours, sizeof hours, "%" PRId64 ":", left / 3600);
  return memory_format("step %" PRId64 "/%" PRId64 "  loss %.4f  %.0f %s/s  %s%02d:%02d left",
                       self->step, self->steps, self->loss,
                       self->recent_tokens / self->recent_steps / step_seconds,
                       self->counts_examples ? "examples" : "tokens", hours, (int)(left / 60 % 60),
                       (int)(left % 60));
}

// The last column stays free, since writing there makes some terminals wrap.
static void draw_bar(const progress *self, const char *figures, const char *ending) {
  struct winsize window = {0};
  ioctl(fileno(self->stream), TIOCGWINSZ, &window);
  int room = (window.ws_col ? window.ws_col : DEFAULT_COLUMNS) - 1;
  int cells = MINIMUM(room - (int)strlen(figures) - (int)strlen("[] "), MAX_BAR_CELLS);
  if (cells < MIN_BAR_CELLS) {
    fprintf(self->stream, CLEAR_LINE "%.*s%s", room, figures, ending);
    return;
  }
  char bar[MAX_BAR_CELLS];
  for (int i = 0; i < cells; i++) bar[i] = i < cells * self->step / self->steps ? '#' : '.';
  fprintf(self->stream, CLEAR_LINE "[%.*s] %s%s", cells, bar, figures, ending);
}

static void print_line(const progress *self, const char *text) {
  if (log_is_json()) {
    log_line("%s", text);
    return;
  }
  char *escaped = log_escape(text);
  fprintf(self->stream, "%s%s\n", self->has_bar ? CLEAR_LINE : "", escaped);
  free(escaped);
}

static void show(progress *self, bool last) {
  char *figures = describe(self);
  if (self->has_bar) {
    draw_bar(self, figures, last ? "\n" : "");
  } else if (self->shown_step != self->step) {
    print_line(self, figures);
  }
  free(figures);
  fflush(self->stream);
  self->shown_step = self->step;
  self->shown_at = clock_seconds();
}

static bool is_under_way(const progress *self) {
  return self->step > 0 && self->step < self->steps;
}

void progress_step(progress *self, int64_t step, double loss, double seconds) {
  self->step = step;
  self->loss = loss;
  self->recent_steps = fading * self->recent_steps + 1;
  self->recent_tokens = fading * self->recent_tokens + (double)self->tokens_per_step;
  self->recent_seconds = fading * self->recent_seconds + (isfinite(seconds) ? seconds : 0);
  double interval = self->has_bar ? bar_interval_seconds : line_interval_seconds;
  bool last = !is_under_way(self);
  if (last || clock_seconds() - self->shown_at >= interval) show(self, last);
}

void progress_validation(progress *self, int64_t step, const char *name, double value) {
  char *text =
      memory_format("step %" PRId64 "/%" PRId64 "  %s %.4f", step, self->steps, name, value);
  print_line(self, text);
  free(text);
  if (self->has_bar && is_under_way(self)) show(self, false);
}

void progress_summary(progress *self, int64_t step, const char *line) {
  if (step < self->steps && clock_seconds() - self->summarized_at < summary_interval_seconds)
    return;
  print_line(self, line);
  self->summarized_at = clock_seconds();
  self->shown_at = -INFINITY;
}

void progress_end(progress *self) {
  if (is_under_way(self)) show(self, true);
}
