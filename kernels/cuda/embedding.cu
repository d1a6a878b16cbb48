#include "kernels/cuda/column_sums.cuh"

namespace {

__device__ bool check_token(int32_t token, int64_t vocabulary, int *bad_token) {
  if (token >= 0 && token < vocabulary) return true;
  *bad_token = 1;
  return false;
}

template <typename T>
__global__ void forward(embedding_args args, int *bad_token) {
  int64_t width = args.width;
  auto [row, first] = own_pack(width);
  if (row >= args.sequences * args.length) return;
  int32_t token = args.tokens[row];
  if (!check_token(token, args.vocabulary, bad_token)) return;
  pack values = load((const T *)args.token_table + token * width, first, width);
  if (args.position_table) {
    int64_t position = row_position(args.positions, args.length, row);
    pack terms = load((const T *)args.position_table + position * width, first, width);
    UNROLLED for (int i = 0; i < PACK; i++) values.at[i] += terms.at[i];
  }
  store((T *)args.output + row * width, first, width, values);
}

// Lists the threads of the block for which `chosen` holds, in rising order, and counts them.
__device__ int list_threads(bool chosen, int list[BLOCK]) {
  __shared__ int of_warp[BLOCK / WARP];
  unsigned warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  unsigned lanes = __ballot_sync(ALL_LANES, chosen);
  if (lane == 0) of_warp[warp] = __popc(lanes);
  int count = __syncthreads_count(chosen);
  if (chosen) {
    int place = __popc(lanes & ((1U << lane) - 1));
    for (unsigned earlier = 0; earlier < warp; earlier++) place += of_warp[earlier];
    list[place] = threadIdx.x;
  }
  __syncthreads();
  return count;
}

// A block for each row. The one at a token's first use adds up all its uses, in order, so no two
// blocks write to one place and the sum repeats to the bit.
template <typename T>
__global__ void token_gradient(embedding_args args, int *bad_token) {
  __shared__ int uses[BLOCK];
  int64_t rows = args.sequences * args.length, width = args.width, own_row = blockIdx.x;
  int32_t token = args.tokens[own_row];
  if (!check_token(token, args.vocabulary, bad_token)) return;
  bool used_before = false;
  for (int64_t row = threadIdx.x; row < own_row; row += BLOCK) {
    used_before |= args.tokens[row] == token;
  }
  if (__syncthreads_or(used_before)) return;

  for (int64_t start = own_row; start < rows; start += BLOCK) {
    int64_t row = start + threadIdx.x;
    int count = list_threads(row < rows && args.tokens[row] == token, uses);
    if (count == 0) continue;
    for (int64_t column = threadIdx.x; column < width; column += BLOCK) {
      const T *d_output = (const T *)args.d_output + start * width + column;
      float sum = 0;
#pragma unroll 8
      for (int i = 0; i < count; i++) sum += float(d_output[uses[i] * width]);
      args.d_token_table[token * width + column] += sum;
    }
  }
}

template <typename T>
void backward(gpu *self, const embedding_args &args) {
  launch_shape each_row = {args.sequences * args.length};
  if (args.d_token_table) launch(self, token_gradient<T>, each_row, args, self->bad_token);
  if (!args.positions) {
    int64_t columns = args.length * args.width;
    add_column_sums(self, matrix_terms<T>{(const T *)args.d_output, columns}, args.sequences,
                    columns, args.d_position_table);
  } else if (args.d_position_table) {
    embedding_args positions_as_tokens = args;
    positions_as_tokens.tokens = args.positions;
    positions_as_tokens.vocabulary = INT32_MAX;
    positions_as_tokens.d_token_table = args.d_position_table;
    launch(self, token_gradient<T>, each_row, positions_as_tokens, self->bad_token);
  }
}

}  // namespace

void cuda_embedding_forward(device *base, const embedding_args *args) {
  gpu *self = gpu_enter(base);
  launch_shape shape = one_thread_a_pack(args->sequences * args->length, args->width);
  launch(self, FOR_PRECISION(self, forward), shape, *args, self->bad_token);
}

void cuda_embedding_backward(device *base, const embedding_args *args) {
  gpu *self = gpu_enter(base);
  FOR_PRECISION(self, backward)(self, *args);
}
