#include "services/worker/serving/runner.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/log.h"

static void *claim(void *context, size_t size, status *error) {
  runner_result *result = context;
  size_t expected = bundle_size(result->form, result->rows);
  if (size != expected) {
    status_set(error, STATUS_INTERNAL, "the module gives %zu bytes, and its schema has %zu", size,
               expected);
    return NULL;
  }
  result->bundle = bundle_create(result->form, result->rows, error);
  return result->bundle ? result->bundle->data : NULL;
}

module_outlet runner_outlet(runner_result *result) { return (module_outlet){claim, result}; }

bool runner_answer(errand *asked, const runner_result *result, int64_t first_row, status *error) {
  if (!result->bundle) return status_fail(error, STATUS_INTERNAL, "the module gives no result");
  int64_t rows = asked->item.rows;
  buffer_release(asked->answer);
  asked->answer =
      bundle_take(result->form, result->bundle->data, (bundle_span){first_row, rows}, error);
  if (!asked->answer) return false;
  return asked->item.group == GROUP_EVALUATE ||
         bundle_form_check(result->form, asked->answer->data, rows, true, error) ||
         status_wrap(error, "in the module's result");
}

bool runner_save(runner *self, buffer **saved, status *error) {
  module_bytes bytes = {0};
  const module_table *table = self->module->table;
  *saved = NULL;
  if (!table->save_state) return true;
  if (!table->save_state(self->module, &bytes, error)) return false;
  buffer *known = self->state;
  if (known && known->size == bytes.size && !memcmp(known->data, bytes.data, bytes.size)) {
    *saved = buffer_retain(known);
  } else if (bytes.size) {
    *saved = buffer_create(bytes.size, error);
    if (*saved) memcpy((*saved)->data, bytes.data, bytes.size);
  }
  free(bytes.data);
  return *saved || !bytes.size;
}

static module_bytes bytes_of(const buffer *state) {
  return state ? (module_bytes){state->data, state->size} : (module_bytes){0};
}

bool runner_restore(runner *self, const buffer *state) {
  const module_table *table = self->module->table;
  module_bytes bytes = bytes_of(state);
  return !table->restore_state || table->restore_state(self->module, &bytes, 1, &self->failure);
}

void runner_note_change(runner *self) {
  memset(self->groups, 0, sizeof self->groups);
  self->is_changed = true;
}

bool runner_commit(runner *self, bool is_last) {
  status error;
  self->is_changed = !learner_commit(&self->weights, bytes_of(self->state), is_last, &error);
  if (!self->is_changed) return true;
  if (is_last || error.code != STATUS_EXHAUSTED) {
    self->failure = error;
    return false;
  }
  log_warning("a commit has failed, and the next is tried in its turn: %s", error.message);
  return true;
}

bool runner_run(runner *self, errand **batch, size_t count) {
  status error;
  bool is_forward = batch[0]->item.group < GROUP_FIRST_BACKWARD;
  self->batches++;
  if ((is_forward ? runner_forward : runner_backward)(self, batch, count, &error)) return true;
  for (size_t i = 0; i < count; i++) {
    if (self->failure.code) {
      status_set(&batch[i]->outcome, STATUS_UNAVAILABLE, "the module's server ends: %s",
                 self->failure.message);
    } else if (count > 1) {
      runner_run(self, &batch[i], 1);
    } else {
      batch[i]->outcome = error;
    }
  }
  return !self->failure.code;
}
