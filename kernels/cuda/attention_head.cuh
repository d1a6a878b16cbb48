// Where a block's head lies in attention's arrays, and which keys its queries see.
#ifndef KERNELS_CUDA_ATTENTION_HEAD_CUH
#define KERNELS_CUDA_ATTENTION_HEAD_CUH

#include "kernels/cuda/sweep.cuh"

// The arguments as kernels take them, with no 0 that stands for something else.
inline attention_args spelled_out(attention_args args) {
  if (!args.cache) args.cached = 0;
  int64_t keys = args.cached + args.length;
  args.key_heads = attention_key_heads(&args);
  if (!args.window || args.window > keys) args.window = keys;
  return args;
}

// The kernels use nearly all registers, so they have instances for GPT-2's plain attention, in
// which the rest costs none.
inline bool is_plain(const attention_args &args) {
  return args.key_heads == args.heads && args.window == args.length && !args.positions &&
         !args.cache;
}

enum part { QUERIES, KEYS, VALUES };

// A block's head, and its place among that head's blocks. Blocks of a low rank start first.
template <typename T, bool PLAIN>
struct head {
  const attention_args &args;
  int64_t index;  // among sequences * heads
  int sequence, rank, ranks;
  float scale;

  // The grid has blocks for the first head of each `group`.
  __device__ head(const attention_args &all, unsigned group = 1) : args(all) {
    unsigned count = (unsigned)(args.sequences * args.heads) / group;
    index = blockIdx.x % count * group;
    sequence = (unsigned)index / (unsigned)args.heads;
    rank = blockIdx.x / count;
    ranks = gridDim.x / count;
    scale = rsqrtf(args.head_width);
  }

  __device__ head_matrix<T> input(part which) const {
    if (PLAIN || !args.cache || which == QUERIES) return of_qkv(args.qkv, which);
    head_matrix<T> kept =
        matrix(args.cache, args.capacity, 2 * args.key_heads, place(which) - args.heads);
    kept.length = args.cached + args.length;
    return kept;
  }
  __device__ head_matrix<T> d_input(part which) const { return of_qkv(args.d_qkv, which); }
  __device__ head_matrix<T> output() const { return of_output(args.output); }
  __device__ head_matrix<T> d_output() const { return of_output(args.d_output); }

  __device__ int cached() const { return PLAIN ? 0 : args.cached; }

  // It never falls from one query to the next. Queries past the end count as the last.
  __device__ int first_key(int query) const {
    if (PLAIN) return 0;
    query = min(query, (int)args.length - 1);
    int own = cached() + query, before = min(own, (int)args.window - 1);
    if (args.positions) before = min(before, args.positions[sequence * args.length + query]);
    return own - before;
  }

  // The first query after a key that does not see it, or the length. Not with a cache.
  __device__ int end_of_queries(int key) const {
    if (PLAIN) return args.length;
    int end = min(key + (int)args.window, (int)args.length);
    for (int low = key + 1; args.positions && low < end;) {
      int middle = (low + end) / 2;
      if (first_key(middle) > key) {
        end = middle;
      } else {
        low = middle + 1;
      }
    }
    return end;
  }

 private:
  // Among the heads of a token in qkv.
  __device__ int place(part which) const {
    unsigned heads = args.heads, key_heads = args.key_heads, own = index - sequence * heads;
    if (which == QUERIES) return own;
    return heads + (which == VALUES ? key_heads : 0) + (PLAIN ? own : own / (heads / key_heads));
  }

  // Of an array [sequences, length, heads, head_width].
  __device__ head_matrix<T> matrix(const void *array, int64_t length, int64_t heads,
                                   int64_t which) const {
    int64_t width = args.head_width, stride = heads * width;
    return {(T *)array + sequence * length * stride + which * width, (int)stride, (int)length,
            (int)width};
  }
  __device__ head_matrix<T> of_qkv(const void *array, part which) const {
    return matrix(array, args.length, args.heads + 2 * args.key_heads, place(which));
  }
  __device__ head_matrix<T> of_output(const void *array) const {
    return matrix(array, args.length, args.heads, place(QUERIES));
  }
};

#endif
