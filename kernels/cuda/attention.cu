// Attention that never stores the scores, after Dao's "FlashAttention-2" (2023). Backward makes
// them twice, once for the queries' gradient and once for the keys' and values', so that every sum
// has one owner and needs no atomics. Scores are kept in base 2.
#include "kernels/cuda/sweep.cuh"

namespace {

// Sizes tuned on an H100. Their shared memory also fits the smallest Ampere GPU.
template <typename T>
struct sweeps {
  using forward = sweep<T, 1, 32, 64>;
  using queries = sweep<T, 2, 32, 64>;
  using keys = sweep<T, 2, 16, 64>;
};

template <>
struct sweeps<float> {
  using forward = sweep<float, 1, 16, 32>;
  using queries = sweep<float, 2, 16, 32>;
  using keys = queries;
};

enum part { QUERIES, KEYS, VALUES };

// What backward needs of one query.
struct alignas(8) query_statistics {
  float log2_sum;      // of the exponentials of its scores
  float mean_product;  // output . d_output, which is the mean of its weights' gradients
};

// Each head's statistics are padded with zeros, so that no sweep reads past them.
__host__ __device__ int64_t padded_length(int64_t length) {
  return divide_up(length, MAX_SWEEP_ROWS) * MAX_SWEEP_ROWS;
}

// A block's head, and its place among that head's blocks. Blocks of a low rank start first.
template <typename T>
struct head {
  const attention_args &args;
  int64_t index;  // among sequences * heads
  int rank, ranks;
  float scale;

  __device__ head(const attention_args &all) : args(all) {
    unsigned count = args.sequences * args.heads;
    index = blockIdx.x % count;
    rank = blockIdx.x / count;
    ranks = gridDim.x / count;
    scale = rsqrtf(args.head_width);
  }

  // Of an array [sequences, length, parts, heads, head_width].
  __device__ head_matrix<T> matrix(const void *array, int parts, int which) const {
    int64_t sequence = (unsigned)index / (unsigned)args.heads, width = args.head_width;
    int64_t stride = parts * args.heads * width;
    int64_t column = (which * args.heads + index - sequence * args.heads) * width;
    return {(T *)array + sequence * args.length * stride + column, (int)stride, (int)args.length,
            (int)width};
  }
  __device__ head_matrix<T> input(part which) const { return matrix(args.qkv, 3, which); }
  __device__ head_matrix<T> d_input(part which) const { return matrix(args.d_qkv, 3, which); }
  __device__ head_matrix<T> output() const { return matrix(args.output, 1, 0); }
  __device__ head_matrix<T> d_output() const { return matrix(args.d_output, 1, 0); }
};

// Streams the keys that a block's queries see, with the scores of later ones at minus infinity.
template <typename Sweep, typename Visit>
__device__ void run_over_keys(const Sweep &pass, Visit visit) {
  int row = pass.warp_row();
  position_range block = {0, min(pass.first_row + Sweep::ROWS, pass.kept[0].length)};
  pass.run(block, {0, row + Sweep::WARP_ROWS}, [&](int key, auto &sums, auto keys, auto values) {
    if (key + Sweep::STEP > row) {
      sums[0].for_each([&](float &score, int r, int c) {
        if (key + fragment_column(c) > row + fragment_row(r)) score = -INFINITY;
      });
    }
    visit(sums, keys, values);
  });
}

template <typename T, typename Sweep = typename sweeps<T>::forward>
__global__ void __launch_bounds__(SWEEP_THREADS, 2)
    attend(const __grid_constant__ attention_args args) {
  constexpr int OWN_ROWS = Sweep::result::OWN_ROWS;
  head<T> own(args);
  // Late queries see the most keys, so they go first.
  Sweep pass = {{own.input(QUERIES)},
                {own.input(KEYS), own.input(VALUES)},
                (own.ranks - 1 - own.rank) * Sweep::ROWS};
  float scale = own.scale * LOG2_E, peak[OWN_ROWS], total[OWN_ROWS] = {};
  UNROLLED for (float &value : peak) value = -INFINITY;
  typename Sweep::result output = {};

  run_over_keys(pass, [&](auto &sums, const T *, const T *values) {
    UNROLLED for (int r = 0; r < OWN_ROWS; r++) {
      float highest = -INFINITY;
      UNROLLED for (float score : sums[0].at[r]) highest = fmaxf(highest, score);
      highest = fmaxf(peak[r], lanes_max<QUAD>(highest) * scale);
      float fading = power_of_two(peak[r] - highest);
      peak[r] = highest;
      total[r] *= fading;
      UNROLLED for (float &value : output.at[r]) value *= fading;
      UNROLLED for (float &score : sums[0].at[r]) {
        score = power_of_two(score * scale - highest);
        total[r] += score;
      }
    }
    add_product(output, sums[0], values);
  });

  UNROLLED for (int r = 0; r < OWN_ROWS; r++) {
    float sum = lanes_sum<QUAD>(total[r]), inverse = __frcp_rn(sum);
    UNROLLED for (float &value : output.at[r]) value *= inverse;
    int row = pass.warp_row() + fragment_row(r);
    if (row < args.length && blockIdx.y == 0 && threadIdx.x % QUAD == 0) {
      args.log_sum_exp[own.index * args.length + row] = peak[r] * (1 / LOG2_E) + logf(sum);
    }
  }
  own.output().write(pass.warp_row(), output);
}

constexpr int STATISTICS_LANES = PANEL / PACK, STATISTICS_ROWS = BLOCK / STATISTICS_LANES;

template <typename T>
__global__ void gather_statistics(const __grid_constant__ attention_args args,
                                  query_statistics *statistics) {
  head<T> own(args);
  head_matrix<T> output = own.output(), d_output = own.d_output();
  int64_t row = own.rank * STATISTICS_ROWS + threadIdx.x / STATISTICS_LANES;
  int lane = threadIdx.x % STATISTICS_LANES, width = row < args.length ? output.width : 0;
  float product = 0;
  for (int first = lane * PACK; first < width; first += PANEL) {
    pack a = load(output.data + row * output.stride, first, width);
    pack b = load(d_output.data + row * output.stride, first, width);
    UNROLLED for (int i = 0; i < PACK; i++) product += a.at[i] * b.at[i];
  }
  product = lanes_sum<STATISTICS_LANES>(product);
  if (lane != 0) return;
  float log_sum = row < args.length ? args.log_sum_exp[own.index * args.length + row] : 0;
  statistics[own.index * padded_length(args.length) + row] = {log_sum * LOG2_E, product};
}

// Turns a score into its weight, and the weight's gradient into that of the scaled score.
__device__ void differentiate(float &score, float &gradient, float scale, query_statistics query) {
  score = power_of_two(score * (scale * LOG2_E) - query.log2_sum);
  gradient = score * (gradient - query.mean_product);
}

template <typename T, typename Sweep = typename sweeps<T>::queries>
__global__ void __launch_bounds__(SWEEP_THREADS, 2)
    query_gradient(const __grid_constant__ attention_args args,
                   const query_statistics *statistics) {
  head<T> own(args);
  Sweep pass = {{own.input(QUERIES), own.d_output()},
                {own.input(KEYS), own.input(VALUES)},
                (own.ranks - 1 - own.rank) * Sweep::ROWS};
  statistics += own.index * padded_length(args.length) + pass.warp_row();
  query_statistics queries[Sweep::result::OWN_ROWS];
  UNROLLED for (int r = 0; r < Sweep::result::OWN_ROWS; r++) queries[r] =
      statistics[fragment_row(r)];
  typename Sweep::result d_queries = {};

  run_over_keys(pass, [&](auto &sums, const T *keys, const T *) {
    sums[0].for_each([&](float &score, int r, int c) {
      differentiate(score, sums[1].at[r][c], own.scale, queries[r]);
    });
    add_product(d_queries, sums[1], keys);
  });
  d_queries.for_each([&](float &value, int, int) { value *= own.scale; });
  own.d_input(QUERIES).write(pass.warp_row(), d_queries);
}

// Here a fragment's rows are keys and its columns queries. Those past the end have no d_output.
template <typename T, typename Sweep = typename sweeps<T>::keys>
__global__ void __launch_bounds__(SWEEP_THREADS, 3)
    key_and_value_gradients(const __grid_constant__ attention_args args,
                            const query_statistics *__restrict__ statistics) {
  head<T> own(args);
  Sweep pass = {{own.input(KEYS), own.input(VALUES)},
                {own.input(QUERIES), own.d_output()},
                own.rank * Sweep::ROWS};
  statistics += own.index * padded_length(args.length);
  int row = pass.warp_row(), length = args.length;
  typename Sweep::result d_keys = {}, d_values = {};

  pass.run({pass.first_row, length}, {row, length},
           [&](int query, auto &sums, const T *queries, const T *d_output) {
             if (query < row + Sweep::WARP_ROWS) {
               sums[0].for_each([&](float &score, int r, int c) {
                 if (row + fragment_row(r) > query + fragment_column(c)) score = -INFINITY;
               });
             }
             const query_statistics *of_step = statistics + query;
             sums[0].for_each([&](float &score, int r, int c) {
               differentiate(score, sums[1].at[r][c], own.scale, of_step[fragment_column(c)]);
             });
             add_product(d_values, sums[0], d_output);
             add_product(d_keys, sums[1], queries);
           });
  d_keys.for_each([&](float &value, int, int) { value *= own.scale; });
  own.d_input(KEYS).write(row, d_keys);
  own.d_input(VALUES).write(row, d_values);
}

template <typename Sweep>
launch_shape shape_of(const attention_args &args) {
  return {args.sequences * args.heads * divide_up(args.length, Sweep::ROWS), SWEEP_THREADS,
          divide_up(args.head_width, PANEL), Sweep::SHARED_BYTES};
}

template <typename T>
void forward(gpu *self, const attention_args &args) {
  launch(self, attend<T>, shape_of<typename sweeps<T>::forward>(args), args);
}

template <typename T>
void backward(gpu *self, const attention_args &args) {
  int64_t rows = args.sequences * args.heads * padded_length(args.length);
  auto *statistics =
      (query_statistics *)gpu_scratch(self, SCRATCH_STATISTICS, rows * sizeof(query_statistics));
  launch(self, gather_statistics<T>, {rows / STATISTICS_ROWS}, args, statistics);
  launch(self, query_gradient<T>, shape_of<typename sweeps<T>::queries>(args), args, statistics);
  launch(self, key_and_value_gradients<T>, shape_of<typename sweeps<T>::keys>(args), args,
         statistics);
}

}  // namespace

void cuda_attention_forward(device *base, const attention_args *args) {
  gpu *self = gpu_enter(base);
  FOR_PRECISION(self, forward)(self, *args);
}

void cuda_attention_backward(device *base, const attention_args *args) {
  gpu *self = gpu_enter(base);
  FOR_PRECISION(self, backward)(self, *args);
}
