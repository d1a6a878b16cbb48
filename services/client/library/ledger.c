#include "services/client/library/ledger.h"

#include <stdlib.h>

#include "services/base/memory.h"

static ledger_entry *find(const ledger *self, uint64_t step) {
  for (size_t i = 0; i < self->open_count; i++) {
    if (self->open[i].step == step) return &self->open[i];
  }
  return NULL;
}

ledger_entry ledger_next(const ledger *self, uint64_t step, uint64_t pulled_version) {
  if (step == 0) step = self->applied + 1;
  const ledger_entry *last = find(self, step);
  return (ledger_entry){.step = step,
                        .sequence = last ? last->sequence + 1 : 1,
                        .based_on = last ? last->based_on : pulled_version};
}

void ledger_record(ledger *self, const ledger_entry *entry) {
  if (entry->is_step) {
    ledger_advance(self, entry->step);
  } else if (entry->step > self->applied) {
    ledger_entry *last = find(self, entry->step);
    if (!last) last = &memory_append(self->open, self->open_count);
    *last = *entry;
  }
}

void ledger_advance(ledger *self, uint64_t applied) {
  self->applied = MAXIMUM(self->applied, applied);
  for (size_t i = self->open_count; i-- > 0;) {
    if (self->open[i].step <= applied) self->open[i] = self->open[--self->open_count];
  }
}

void ledger_clear(ledger *self) {
  free(self->open);
  *self = (ledger){0};
}
