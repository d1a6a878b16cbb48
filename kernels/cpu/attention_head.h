// What attention's forward and backward share. Both take one head and one block of queries at a
// time, against the keys that the block sees, so that most of what is masked is never computed.
// Those keys come in pieces whose scores stay in the caches, as in FlashAttention (Dao et al.,
// 2022). Scores are held as [keys, queries]: each query has a lane, and softmax needs no sums
// across lanes.
#ifndef KERNELS_CPU_ATTENTION_HEAD_H
#define KERNELS_CPU_ATTENTION_HEAD_H

#include "kernels/cpu/variant.h"

// Queries in a block: whole tiles, or for oneDNN, which pays more for each call, a larger number.
enum { TILES_BLOCK = LANES == 16 ? 64 : 48, ONEDNN_BLOCK = 128 };
enum { MOST_BLOCK_VECTORS = ONEDNN_BLOCK / LANES };

// One head of one sequence, and the thread's memory for it.
typedef struct head {
  cpu_thread *thread;
  int64_t length, width, cached, window;
  int64_t block, piece_keys;
  // Tiles read copies in fp32, which lie close together and are padded to whole vectors. oneDNN and
  // a single query read the arrays themselves.
  bool copies;
  int64_t columns;  // the width, with that padding
  float scale;
  const int32_t *positions;  // [length], or NULL
  matrix queries, output;    // [length, width], never copies
  matrix keys, values;       // [cached + length, columns]
  float *log_sum_exp;        // [length]
  matrix scores, d_weights;  // [piece_keys, block], fp32
  matrix weights, d_scores;  // the same in the keys' type; in fp32, those two
  matrix sums;               // [block, columns], fp32
  float *key_copies;         // [2, cached + length, head_pitch]
  float *block_copies[2];    // [2, block, head_pitch]
  float *spare;              // [2, length, head_pitch]
} head;

// One head of an array [sequences, length, heads, head_width], given as {length, heads}.
typedef struct head_layout {
  int64_t length, heads;
} head_layout;

static inline matrix head_view(const attention_args *args, const void *array, dtype type,
                               head_layout layout, int64_t sequence, int64_t index) {
  return matrix_from(matrix_of(array, type, layout.heads * args->head_width),
                     sequence * layout.length, index * args->head_width);
}

static inline head_layout qkv_layout(const attention_args *args) {
  return (head_layout){args->length, args->heads + 2 * attention_key_heads(args)};
}

static inline int64_t first_key(const head *self, int64_t query) {
  int64_t own = self->cached + query, before = MINIMUM(own, self->window - 1);
  return own - (self->positions ? MINIMUM(before, self->positions[query]) : before);
}

typedef struct piece {
  span queries, keys;
} piece;

// A block's rows of the queries, or of the output's gradient.
typedef struct block_rows {
  matrix rows;    // [block, columns]
  float *panels;  // with copies: their transpose, as pack_right leaves it
} block_rows;

#define head_prepare ISA_NAME(cpu_head_prepare)
#define head_select ISA_NAME(cpu_head_select)
#define head_first_piece ISA_NAME(cpu_head_first_piece)
#define head_take_rows ISA_NAME(cpu_head_take_rows)
#define head_compare ISA_NAME(cpu_head_compare)
#define head_gather ISA_NAME(cpu_head_gather)
#define head_scatter ISA_NAME(cpu_head_scatter)

bool head_prepare(head *self, cpu_thread *thread, const attention_args *args);

// `index` counts the heads of all sequences.
void head_select(head *self, const attention_args *args, int64_t index);

// Of the block that starts at this query. It clears the sums.
piece head_first_piece(const head *self, int64_t query);

// After the block's last, one without keys.
static inline piece head_next_piece(const head *self, piece last) {
  int64_t end = MINIMUM(last.keys.end + self->piece_keys, self->cached + last.queries.end);
  return (piece){last.queries, {last.keys.end, end}};
}

// `room` is one of the block_copies.
block_rows head_take_rows(const head *self, matrix by_query, span queries, float *room);

// result [keys, queries] = by_key x by_query', but maybe not for keys that follow their query
void head_compare(const head *self, piece part, matrix by_key, block_rows by_query, matrix result);

// sums += weights' x by_key
void head_gather(const head *self, piece part, matrix weights, matrix by_key);

// by_key += weights x by_query; it is [length, head_pitch]
void head_scatter(const head *self, piece part, matrix weights, block_rows by_query, float *by_key);

// target[row] = factor * sums[row]
VECTOR_INLINE void head_store_row(dtype type, const head *self, int64_t row, float factor,
                                  matrix target) {
  const float *sums = matrix_from(self->sums, row, 0).data;
  VECTOR_LOOP(i, count, self->width,
              vector_store(target.data, type, row * target.row_stride + i, count,
                           vector_load(sums, DTYPE_FP32, i, LANES) * factor));
}

#endif
