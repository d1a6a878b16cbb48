#include "services/worker/records/step_file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "services/base/files.h"
#include "services/base/memory.h"

enum { WINDOW_BYTES = 16 << 10 };

// Visits the lines that are whole in the window. *left is the size of what lies before them, and
// the result is false if `visit` has stopped at the line that ends there.
static bool walk_window(const buffer *window, bool is_first, step_file_visitor *visit,
                        void *context, size_t *left) {
  const char *bytes = window->data;
  const char *newline = memrchr(bytes, '\n', window->size);
  bool goes_on = true;
  while (newline && goes_on) {
    const char *previous = memrchr(bytes, '\n', (size_t)(newline - bytes));
    if (!previous && !is_first) break;
    const char *start = previous ? previous + 1 : bytes;
    json_t *line = json_loadb(start, (size_t)(newline - start), 0, NULL);
    goes_on = visit(context, line);
    json_decref(line);
    if (goes_on) newline = previous;
  }
  *left = newline ? (size_t)(newline + 1 - bytes) : 0;
  return goes_on;
}

// *end is where the line ends at which `visit` stopped, or 0. The file is not mapped, since a job
// that resumes may cut it meanwhile.
static bool walk_back(const step_file *self, step_file_visitor *visit, void *context, size_t *end,
                      status *error) {
  int descriptor = open(self->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat info;
  bool ok = descriptor >= 0 && !fstat(descriptor, &info);
  *end = ok ? (size_t)info.st_size : 0;
  bool goes_on = true;
  for (size_t size = WINDOW_BYTES; ok && goes_on && *end;) {
    size_t from = *end - MINIMUM(size, *end);
    buffer window = {calloc(*end - from, 1), *end - from};
    size_t left = 0;
    ok = window.data && pread(descriptor, window.data, window.size, (off_t)from) >= 0;
    goes_on = ok && walk_window(&window, from == 0, visit, context, &left);
    free(window.data);
    if (left == window.size) size *= 2;
    *end = ok ? from + left : 0;
  }
  if (!ok) status_set_errno(error, "cannot read '%s'", self->path);
  if (descriptor >= 0) close(descriptor);
  return ok;
}

bool step_file_read_back(const step_file *self, step_file_visitor *visit, void *context,
                         status *error) {
  size_t unused;
  return walk_back(self, visit, context, &unused, error);
}

static bool is_to_be_dropped(void *context, const json_t *line) {
  int64_t *last_step = context;
  int64_t step = step_file_step(line);
  if (step < 1 || step > *last_step) return true;
  *last_step = step;
  return false;
}

int64_t step_file_last_step(const char *out, const char *name) {
  step_file file = {.path = memory_format("%s/%s", out, name)};
  int64_t step = INT64_MAX;
  size_t end = 0;
  walk_back(&file, is_to_be_dropped, &step, &end, &(status){0});
  free(file.path);
  return end ? step : 0;
}

bool step_file_open(step_file *self, const drafts *fence, const char *name, int64_t last_step,
                    int64_t *found_step, status *error) {
  *self =
      (step_file){memory_format("%s/%s", fence->out, name), drafts_take_file(fence, name, error)};
  if (self->descriptor < 0) return false;
  size_t kept;
  if (!walk_back(self, is_to_be_dropped, &last_step, &kept, error)) return false;
  *found_step = kept ? last_step : 0;
  return ftruncate(self->descriptor, (off_t)kept) == 0 ||
         status_fail_errno(error, "cannot write '%s'", self->path);
}

void step_file_close(step_file *self) {
  if (self->path && self->descriptor >= 0) close(self->descriptor);
  free(self->path);
  *self = (step_file){0};
}

// One write a line, so that a reader who follows the file sees whole lines.
bool step_file_append(const step_file *self, const json_t *line, status *error) {
  char *text = json_dumps(line, 0);
  size_t size = strlen(text);
  text[size++] = '\n';
  bool written = files_write_all(self->descriptor, text, size, self->path, error);
  free(text);
  return written;
}

bool step_file_sync(const step_file *self, status *error) {
  return fdatasync(self->descriptor) == 0 ||
         status_fail_errno(error, "cannot write '%s'", self->path);
}
