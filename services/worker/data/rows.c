#include "services/worker/data/rows.h"

#include <stdlib.h>

#include "services/base/memory.h"

// Goes over the pieces in the file's order.
typedef struct cutter {
  const token_file *tokens;
  const rows_options *options;
  rows *tally;
  int64_t *slots;  // by places: counts those pieces
  piece *sorted;   // if not NULL, each piece is put at its slot
} cutter;

// What follows the last target teaches nothing.
static int64_t useful_places(const token_file *tokens, int64_t start, int64_t places) {
  while (places > 0 && (tokens->words[start + places] & TOKEN_NO_LOSS)) places--;
  return places;
}

static void add_piece(cutter *self, int64_t start, int64_t places) {
  if (places == 0) return;
  int64_t slot = self->slots[places]++;
  if (!self->sorted) return;
  self->sorted[slot] = (piece){start, places};
  self->tally->places += places;
  for (int64_t i = 1; i <= places; i++) {
    self->tally->targets += !(self->tokens->words[start + i] & TOKEN_NO_LOSS);
  }
}

static void add_conversation(cutter *self, int64_t start, int64_t places) {
  int64_t needed = useful_places(self->tokens, start, places);
  int64_t kept = useful_places(self->tokens, start, MINIMUM(needed, self->options->length));
  add_piece(self, start, kept);
  if (!self->sorted) return;
  self->tally->left_out += kept == 0;
  self->tally->cut_short += kept > 0 && kept < needed;
}

static void cut(cutter *self) {
  const token_file *tokens = self->tokens;
  int64_t length = self->options->length;
  for (int64_t example = 0; example < tokens->examples; example++) {
    int64_t start = MAXIMUM(tokens->starts[example], self->options->from);
    int64_t last = MINIMUM(tokens->starts[example + 1], self->options->to) - 1;
    if (start > last) continue;
    if (self->sorted) self->tally->examples++;
    if (token_file_is_conversation(tokens, example)) {
      add_conversation(self, start, last - start);
      continue;
    }
    for (; start < last; start += length) {
      add_piece(self, start, useful_places(tokens, start, MINIMUM(last - start, length)));
    }
  }
}

// The pieces that are not in a row yet, sorted by their places.
typedef struct stock {
  const piece *sorted;
  int64_t *next, *ends;  // by places: its part of `sorted`
  int64_t *below;        // by places: itself while it has pieces, or else a smaller number
} stock;

// The longest piece that fits, or NULL.
static const piece *take(stock *self, int64_t room) {
  int64_t *below = self->below;
  for (; below[room] != room; room = below[room]) below[room] = below[below[room]];
  if (room == 0) return NULL;
  if (self->next[room] + 1 == self->ends[room]) below[room] = room - 1;
  return &self->sorted[self->next[room]++];
}

// First fit, longest first, which needs at most 11/9 of the fewest rows possible, and one more.
static void fill_rows(rows *self, stock *left, int64_t total, const rows_options *options) {
  piece *pieces = self->memory->data;
  int64_t *firsts = (int64_t *)(pieces + total);
  for (int64_t places = 1; places <= options->length; places++) {
    left->below[places] = places - (left->next[places] == left->ends[places]);
  }
  for (int64_t placed = 0; placed < total;) {
    firsts[self->count++] = placed;
    const piece *taken;
    for (int64_t room = options->length; (taken = take(left, room));) {
      pieces[placed++] = *taken;
      room = options->pack ? room - taken->places : 0;
    }
  }
  firsts[self->count] = total;
  self->pieces = pieces;
  self->firsts = firsts;
}

bool rows_create(rows *self, const token_file *tokens, const rows_options *options, status *error) {
  size_t sizes = (size_t)options->length + 1;
  int64_t *tables = memory_new(int64_t, 3 * sizes);
  stock left = {.next = tables, .ends = tables + sizes, .below = tables + 2 * sizes};
  cutter pass = {tokens, options, self, .slots = left.ends};
  cut(&pass);
  int64_t total = 0;
  for (size_t places = 0; places < sizes; places++) {
    left.next[places] = total;
    total += left.ends[places];
    left.ends[places] = left.next[places];
  }
  size_t bytes = (size_t)total * sizeof(piece);
  buffer *sorted = buffer_create(bytes, error);
  if (sorted) self->memory = buffer_create(bytes + (size_t)(total + 1) * sizeof(int64_t), error);
  if (self->memory && sorted) {
    left.sorted = pass.sorted = sorted->data;
    cut(&pass);
    fill_rows(self, &left, total, options);
  }
  buffer_release(sorted);
  free(tables);
  return self->memory != NULL;
}

void rows_clear(rows *self) {
  buffer_release(self->memory);
  *self = (rows){0};
}

int64_t rows_longest_conversation(const token_file *tokens) {
  int64_t most = 0;
  for (int64_t example = 0; example < tokens->examples; example++) {
    if (!token_file_is_conversation(tokens, example)) continue;
    int64_t start = tokens->starts[example];
    int64_t places = useful_places(tokens, start, tokens->starts[example + 1] - start - 1);
    most = MAXIMUM(most, places);
  }
  return most;
}
