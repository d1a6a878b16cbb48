// Examples laid into rows of one length. An example of n tokens takes n - 1 places, since its last
// token is only a target.
#ifndef SERVICES_WORKER_DATA_ROWS_H
#define SERVICES_WORKER_DATA_ROWS_H

#include "services/worker/data/token_file.h"

// An example, or what fits in a row of it.
typedef struct piece {
  int64_t start;   // of its words
  int64_t places;  // it has one more word
} piece;

typedef struct rows_options {
  int64_t from, to;  // the words to take
  int64_t length;
  bool pack;  // otherwise a row has one piece
} rows_options;

// Starts as {0}.
typedef struct rows {
  const piece *pieces;
  const int64_t *firsts;  // [count + 1]: where each row's pieces begin
  int64_t count;
  int64_t examples, places, targets;
  int64_t cut_short;  // conversations that lost their end
  int64_t left_out;   // those that have no target within a row's length
  buffer *memory;
} rows;

// A document that is longer than a row goes on in others. A conversation is cut short.
bool rows_create(rows *self, const token_file *tokens, const rows_options *options, status *error);
void rows_clear(rows *self);

// The length at which none would be cut short.
int64_t rows_longest_conversation(const token_file *tokens);

#endif
