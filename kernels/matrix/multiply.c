// Cuts a product into slabs.
#include "kernels/matrix/multiply.h"
#include "kernels/matrix/slab.h"

typedef struct workspace {
  union {
    slab_memory plain;
    paired_memory paired;
  };
  float partial[SLAB_ROWS * SLAB_COLUMNS];  // sums between slabs, for an output in bf16
} workspace;

static void multiply_block(const product *block, workspace *space) {
  matrix partial = block->output.type == DTYPE_FP32
                       ? block->output
                       : matrix_of(space->partial, DTYPE_FP32, block->columns);
  int64_t longest = block->paired ? even_piece(block->depth, PAIRED_DEPTH, PAIRED_DEPTH_UNIT)
                                  : even_piece(block->depth, SLAB_DEPTH, 16);
  for (int64_t k = 0, depth = 0; k < block->depth; k += depth) {
    depth = MINIMUM(longest, block->depth - k);
    bool paired = block->paired && depth >= PAIRED_DEPTH_UNIT;
    if (paired) depth -= depth % PAIRED_DEPTH_UNIT;
    product slab = *block;
    slab.depth = depth;
    slab.left = matrix_from(block->left, 0, k);
    slab.right = matrix_from(block->right, k, 0);
    if (k > 0) {
      slab.bias.data = NULL;
      slab.addend = partial;
    }
    if (k + depth < block->depth) slab.output = partial;
    if (paired) {
      slab_paired(&slab, &space->paired);
    } else {
      slab_plain(&slab, &space->plain);
    }
  }
}

bool ISA_NAME(matrix_multiply)(const product *work, buffer **scratch, status *error) {
  workspace *space = scratch_reserve(scratch, sizeof *space, error);
  if (!space) return false;
  int64_t height = even_piece(work->rows, SLAB_ROWS, work->paired ? SQUARE_ROWS : TILE_ROWS);
  int64_t width =
      even_piece(work->columns, SLAB_COLUMNS, work->paired ? SQUARE_COLUMNS : TILE_COLUMNS);
  for (int64_t row = 0; row < work->rows; row += height) {
    for (int64_t column = 0; column < work->columns; column += width) {
      product block = product_block(work, row, MINIMUM(height, work->rows - row), column,
                                    MINIMUM(width, work->columns - column));
      if (block.rows) multiply_block(&block, space);
    }
  }
  return true;
}
