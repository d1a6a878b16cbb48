#include "kernels/cpu/variant.h"

static bool check_tokens(cpu_thread *thread, const embedding_args *args) {
  for (int64_t row = 0; row < args->sequences * args->length; row++) {
    if (args->tokens[row] >= 0 && args->tokens[row] < args->vocabulary) continue;
    return status_fail(&thread->error, STATUS_INVALID, "token %d is outside a vocabulary of %ld",
                       args->tokens[row], args->vocabulary);
  }
  return true;
}

void OPERATION(embedding_forward)(cpu_thread *thread, const embedding_args *args) {
  if (!check_tokens(thread, args)) return;
  dtype type = thread->precision;
  span rows = thread_rows(thread, args->sequences * args->length);
  for (int64_t row = rows.start; row < rows.end; row++) {
    int64_t token = args->tokens[row] * args->width;
    int64_t position = row_position(args->positions, args->length, row) * args->width;
    VECTOR_LOOP(i, count, args->width, {
      floats x = vector_load(args->token_table, type, token + i, count);
      if (args->position_table) x += vector_load(args->position_table, type, position + i, count);
      vector_store(args->output, type, row * args->width + i, count, x);
    });
  }
}

// Rows may share a token, so threads take columns.
void OPERATION(embedding_backward)(cpu_thread *thread, const embedding_args *args) {
  if ((!args->d_token_table && !args->d_position_table) || !check_tokens(thread, args)) return;
  span columns = thread_columns(thread, args->width);
  for (int64_t row = 0; row < args->sequences * args->length; row++) {
    int64_t token = args->tokens[row] * args->width;
    int64_t position = row_position(args->positions, args->length, row) * args->width;
    VECTOR_LOOP(i, count, span_length(columns), {
      int64_t column = columns.start + i;
      floats d = vector_load(args->d_output, thread->precision, row * args->width + column, count);
      if (args->d_token_table) vector_add_to(args->d_token_table, token + column, count, d);
      if (args->d_position_table)
        vector_add_to(args->d_position_table, position + column, count, d);
    });
  }
}
