#include "services/cli/given_job.h"

#include "services/cli/arguments.h"
#include "services/cli/demo.h"

bool given_job_read(const arguments *given, given_job *self, status *error) {
  job_words words = arguments_job_words(given);
  self->path = words.path;
  for (size_t i = 0; i < words.override_count; i++)
    overrides_add(&self->settings, "%s", words.overrides[i]);
  return (self->path || demo_complete(&self->settings, &self->new_text, error)) &&
         job_read(self->path, self->settings.words, self->settings.count, &self->plan, error);
}

void given_job_clear(given_job *self) {
  buffer_release(self->new_text);
  job_clear(&self->plan);
  overrides_clear(&self->settings);
}
