// Attention that never stores the scores, after Dao's "FlashAttention-2" (2023). Backward makes
// them twice, once for the queries' gradient and once for the keys' and values', so that every sum
// has one owner and needs no atomics. Scores are kept in base 2.
#include <float.h>

#include <type_traits>

#include "kernels/cuda/attention_head.cuh"

namespace {

// The sweeps of the three kernels, and whether they are the instances for plain attention. Their
// shared memory fits the smallest Ampere GPU. The sizes for panels of 64 were tuned on an H100.
template <typename T, bool PLAIN_>
struct narrow {
  static constexpr bool PLAIN = PLAIN_;
  using forward = sweep<T, 1, 32, 64, 64>;
  using queries = sweep<T, 2, 32, 64, 64>;
  using keys = sweep<T, 2, 16, 64, 64>;
};

template <bool PLAIN_>
struct narrow<float, PLAIN_> {
  static constexpr bool PLAIN = PLAIN_;
  using forward = sweep<float, 1, 16, 32, 64>;
  using queries = sweep<float, 2, 16, 32, 64>;
  using keys = queries;
};

// One panel holds a head of up to 128 in bf16, so its scores are made once and not for each half.
struct wide {
  static constexpr bool PLAIN = false;
  using forward = sweep<bf16, 1, 32, 32, 128>;
  using queries = sweep<bf16, 2, 16, 32, 128>;
  using keys = queries;
};

// What backward needs of one query.
struct alignas(8) query_statistics {
  float log2_sum;      // of the exponentials of its scores
  float mean_product;  // output . d_output, which is the mean of its weights' gradients
};

// Each head's statistics are padded with zeros, so that no sweep reads past them.
__host__ __device__ int64_t padded_length(int64_t length) {
  return divide_up(length, MAX_SWEEP_ROWS) * MAX_SWEEP_ROWS;
}

// Streams the keys that a block's queries see, with the scores of the others at minus infinity.
template <typename T, bool PLAIN, typename Sweep, typename Visit>
__device__ void run_over_keys(const head<T, PLAIN> &own, const Sweep &pass, Visit visit) {
  int row = pass.warp_row(), cached = own.cached(), diagonal = cached + row;
  position_range block = {own.first_key(pass.first_row) / Sweep::STEP * Sweep::STEP,
                          cached + min(pass.first_row + Sweep::ROWS, pass.kept[0].length)};
  position_range warp = {own.first_key(row), diagonal + Sweep::WARP_ROWS};
  int firsts[Sweep::result::OWN_ROWS];
  UNROLLED for (int r = 0; r < Sweep::result::OWN_ROWS; r++) {
    firsts[r] = own.first_key(row + fragment_row(r));
  }
  pass.run(block, warp, [&](int key, auto &sums, auto keys, auto values) {
    if (key + Sweep::STEP > diagonal) {
      sums[0].for_each([&](float &score, int r, int c) {
        if (key + fragment_column(c) > diagonal + fragment_row(r)) score = -INFINITY;
      });
    }
    if (!PLAIN && key < firsts[Sweep::result::OWN_ROWS - 1]) {
      sums[0].for_each([&](float &score, int r, int c) {
        if (key + fragment_column(c) < firsts[r]) score = -INFINITY;
      });
    }
    visit(sums, keys, values);
  });
}

template <typename T, bool PLAIN, typename Sweep>
__global__ void __launch_bounds__(SWEEP_THREADS, 2)
    attend(const __grid_constant__ attention_args args) {
  constexpr int OWN_ROWS = Sweep::result::OWN_ROWS;
  head<T, PLAIN> own(args);
  // Late queries see the most keys, so they go first.
  Sweep pass = {{own.input(QUERIES)},
                {own.input(KEYS), own.input(VALUES)},
                (own.ranks - 1 - own.rank) * Sweep::ROWS};
  float scale = own.scale * LOG2_E, peak[OWN_ROWS], total[OWN_ROWS] = {};
  // Finite, because a query may see none of the first steps' keys.
  UNROLLED for (float &value : peak) value = -FLT_MAX;
  typename Sweep::result output = {};

  run_over_keys(own, pass, [&](auto &sums, const T *, const T *values) {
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

constexpr int STATISTICS_LANES = 8, STATISTICS_ROWS = BLOCK / STATISTICS_LANES;

template <typename T>
__global__ void gather_statistics(const __grid_constant__ attention_args args,
                                  query_statistics *statistics) {
  head<T, false> own(args);
  head_matrix<T> output = own.output(), d_output = own.d_output();
  int64_t row = own.rank * STATISTICS_ROWS + threadIdx.x / STATISTICS_LANES;
  int lane = threadIdx.x % STATISTICS_LANES, width = row < args.length ? output.width : 0;
  float product = 0;
  for (int first = lane * PACK; first < width; first += STATISTICS_LANES * PACK) {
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

template <typename T, bool PLAIN, typename Sweep>
__global__ void __launch_bounds__(SWEEP_THREADS, 2)
    query_gradient(const __grid_constant__ attention_args args,
                   const query_statistics *statistics) {
  head<T, PLAIN> own(args);
  Sweep pass = {{own.input(QUERIES), own.d_output()},
                {own.input(KEYS), own.input(VALUES)},
                (own.ranks - 1 - own.rank) * Sweep::ROWS};
  statistics += own.index * padded_length(args.length) + pass.warp_row();
  query_statistics queries[Sweep::result::OWN_ROWS];
  UNROLLED for (int r = 0; r < Sweep::result::OWN_ROWS; r++) queries[r] =
      statistics[fragment_row(r)];
  typename Sweep::result d_queries = {};

  run_over_keys(own, pass, [&](auto &sums, const T *keys, const T *) {
    sums[0].for_each([&](float &score, int r, int c) {
      differentiate(score, sums[1].at[r][c], own.scale, queries[r]);
    });
    add_product(d_queries, sums[1], keys);
  });
  d_queries.for_each([&](float &value, int, int) { value *= own.scale; });
  own.d_input(QUERIES).write(pass.warp_row(), d_queries);
}

// Adds one head's part of the gradients of a block's keys and values. Here a fragment's rows are
// keys and its columns queries. Those past the end have no d_output.
template <typename Sweep, typename T, bool PLAIN>
__device__ void run_over_queries(const head<T, PLAIN> &own,
                                 const query_statistics *__restrict__ statistics, int first_row,
                                 typename Sweep::result &d_keys, typename Sweep::result &d_values) {
  Sweep pass = {
      {own.input(KEYS), own.input(VALUES)}, {own.input(QUERIES), own.d_output()}, first_row};
  statistics += own.index * padded_length(own.args.length);
  int row = pass.warp_row(), ends[Sweep::result::OWN_ROWS];
  UNROLLED for (int r = 0; r < Sweep::result::OWN_ROWS; r++) {
    ends[r] = own.end_of_queries(row + fragment_row(r));
  }
  position_range block = {first_row, own.end_of_queries(first_row + Sweep::ROWS - 1)};
  position_range warp = {row, own.end_of_queries(row + Sweep::WARP_ROWS - 1)};
  pass.run(block, warp, [&](int query, auto &sums, const T *queries, const T *d_output) {
    if (query < row + Sweep::WARP_ROWS) {
      sums[0].for_each([&](float &score, int r, int c) {
        if (row + fragment_row(r) > query + fragment_column(c)) score = -INFINITY;
      });
    }
    if (!PLAIN && query + Sweep::STEP > ends[0]) {
      sums[0].for_each([&](float &score, int r, int c) {
        if (query + fragment_column(c) >= ends[r]) score = -INFINITY;
      });
    }
    const query_statistics *of_step = statistics + query;
    sums[0].for_each([&](float &score, int r, int c) {
      differentiate(score, sums[1].at[r][c], own.scale, of_step[fragment_column(c)]);
    });
    add_product(d_values, sums[0], d_output);
    add_product(d_keys, sums[1], queries);
  });
}

// A block takes the heads that share its keys one after another.
template <typename T, bool PLAIN, typename Sweep>
__global__ void __launch_bounds__(SWEEP_THREADS, PLAIN ? 3 : 2)
    key_and_value_gradients(const __grid_constant__ attention_args args,
                            const query_statistics *__restrict__ statistics) {
  int group = PLAIN ? 1 : (int)args.heads / (int)args.key_heads;
  head<T, PLAIN> own(args, group);
  int first_row = own.rank * Sweep::ROWS;
  typename Sweep::result d_keys = {}, d_values = {};
  for (int member = 0; member < group; member++) {
    head<T, PLAIN> served = own;
    served.index += member;
    if (member > 0) __syncthreads();  // the last panels may still be in use
    run_over_queries<Sweep>(served, statistics, first_row, d_keys, d_values);
  }
  int row = first_row + threadIdx.x / WARP * Sweep::WARP_ROWS;
  d_keys.for_each([&](float &value, int, int) { value *= own.scale; });
  own.d_input(KEYS).write(row, d_keys);
  own.d_input(VALUES).write(row, d_values);
}

template <typename Sweep>
launch_shape shape_of(const attention_args &args, int64_t heads) {
  return {args.sequences * heads * divide_up(args.length, Sweep::ROWS), SWEEP_THREADS,
          divide_up(args.head_width, Sweep::WIDTH), Sweep::SHARED_BYTES};
}

template <typename T>
void add_to_cache(gpu *self, const attention_args &args) {
  if (gpu_failed(self) || !attention_fits_cache(&args, &self->failure)) return;
  int64_t queries = args.heads * args.head_width, size = 2 * args.key_heads * args.head_width;
  for (int64_t sequence = 0; sequence < args.sequences; sequence++) {
    T *to = (T *)args.cache + (sequence * args.capacity + args.cached) * size;
    const T *from = (const T *)args.qkv + sequence * args.length * (queries + size) + queries;
    gpu_check(
        self,
        cudaMemcpy2DAsync(to, size * sizeof(T), from, (queries + size) * sizeof(T),
                          size * sizeof(T), args.length, cudaMemcpyDeviceToDevice, self->stream),
        "copy memory");
  }
}

// Calls visit(the sweeps that suit the heads).
template <typename T, typename Visit>
void with_sweeps(const attention_args &args, Visit visit) {
  if constexpr (std::is_same_v<T, bf16>) {
    if (divide_up(args.head_width, wide::forward::WIDTH / 2) == 2) return visit(wide{});
  }
  is_plain(args) ? visit(narrow<T, true>{}) : visit(narrow<T, false>{});
}

template <typename T>
void forward(gpu *self, const attention_args &args) {
  if (args.cache) add_to_cache<T>(self, args);
  with_sweeps<T>(args, [&](auto sweeps) {
    using Sweeps = decltype(sweeps);
    using Sweep = typename Sweeps::forward;
    launch(self, attend<T, Sweeps::PLAIN, Sweep>, shape_of<Sweep>(args, args.heads), args);
  });
}

template <typename T>
attention_args some_sequences(attention_args args, int64_t first, int64_t most) {
  int64_t rows = first * args.length, outputs = rows * args.heads * args.head_width;
  int64_t inputs = outputs + rows * 2 * args.key_heads * args.head_width;
  args.sequences = min(most, args.sequences - first);
  if (args.positions) args.positions += rows;
  args.qkv = (const T *)args.qkv + inputs;
  args.d_qkv = (T *)args.d_qkv + inputs;
  args.output = (T *)args.output + outputs;
  args.d_output = (const T *)args.d_output + outputs;
  args.log_sum_exp += rows * args.heads;
  return args;
}

// Padding makes many short sequences need more statistics than few long ones. They are taken as
// many at a time as fit, so that the longest sequence alone decides how much memory is reserved.
template <typename T>
void backward(gpu *self, const attention_args &all) {
  int64_t rows = all.heads * padded_length(all.length), bytes = rows * sizeof(query_statistics);
  int64_t most = max(int64_t{LEAST_STATISTICS_BYTES} / bytes, int64_t{1});
  auto *statistics = (query_statistics *)gpu_scratch(self, SCRATCH_STATISTICS, most * bytes);
  for (int64_t first = 0; first < all.sequences; first += most) {
    attention_args args = some_sequences<T>(all, first, most);
    launch(self, gather_statistics<T>, {args.sequences * rows / STATISTICS_ROWS}, args, statistics);
    with_sweeps<T>(args, [&](auto sweeps) {
      using Sweeps = decltype(sweeps);
      using Queries = typename Sweeps::queries;
      using Keys = typename Sweeps::keys;
      launch(self, query_gradient<T, Sweeps::PLAIN, Queries>, shape_of<Queries>(args, args.heads),
             args, statistics);
      launch(self, key_and_value_gradients<T, Sweeps::PLAIN, Keys>,
             shape_of<Keys>(args, args.key_heads), args, statistics);
    });
  }
}

}  // namespace

void cuda_attention_forward(device *base, const attention_args *args) {
  gpu *self = gpu_enter(base);
  FOR_PRECISION(self, forward)(self, spelled_out(*args));
}

void cuda_attention_backward(device *base, const attention_args *args) {
  gpu *self = gpu_enter(base);
  FOR_PRECISION(self, backward)(self, spelled_out(*args));
}
