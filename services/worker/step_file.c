#include "services/worker/step_file.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/files.h"
#include "services/base/memory.h"

// *end is where the line ends at which `visit` stopped, or 0.
static bool walk_back(const step_file *self, step_file_visitor *visit, void *context, size_t *end,
                      status *error) {
  buffer *content = files_map(self->path, error);
  if (!content) return false;
  const char *bytes = content->data;
  const char *newline = memrchr(bytes, '\n', content->size);
  while (newline) {
    const char *previous = memrchr(bytes, '\n', (size_t)(newline - bytes));
    const char *start = previous ? previous + 1 : bytes;
    json_t *line = json_loadb(start, (size_t)(newline - start), 0, NULL);
    bool goes_on = visit(context, line);
    json_decref(line);
    if (!goes_on) break;
    newline = previous;
  }
  *end = newline ? (size_t)(newline + 1 - bytes) : 0;
  buffer_release(content);
  return true;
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
