// The products run on cuBLASLt, which is several times slower on rows that are not aligned or not a
// multiple of PACK long. Such matrices go through copies that are padded with zeros.
#include "kernels/cuda/column_sums.cuh"
#include "kernels/cuda/matmul.h"

namespace {

// Activations that need padding are taken in bands of rows, whose copies are at most this large.
constexpr int64_t MAX_BAND_BYTES = 512 << 20;

struct extent {
  int64_t rows, columns, stride;
};

int64_t padded(int64_t count) { return divide_up(count, PACK) * PACK; }

// A block takes BLOCK * PACK elements of one row. What `from` lacks becomes zero.
template <typename T>
__global__ void copy_matrix(T *to, extent to_extent, const T *from, extent from_extent) {
  unsigned blocks_a_row = divide_up(to_extent.columns, BLOCK * PACK);
  int64_t row = blockIdx.x / blocks_a_row;
  int64_t first = int64_t{blockIdx.x % blocks_a_row} * BLOCK * PACK + threadIdx.x;
  int64_t present = row < from_extent.rows ? from_extent.columns : 0;
  from += row * from_extent.stride + first;
  to += row * to_extent.stride + first;
  T values[PACK];
  UNROLLED for (int i = 0; i < PACK; i++) {
    values[i] = i * BLOCK < present - first ? from[i * BLOCK] : T(0.0F);
  }
  UNROLLED for (int i = 0; i < PACK; i++) {
    if (i * BLOCK < to_extent.columns - first) to[i * BLOCK] = values[i];
  }
}

// A matrix as matmul_run wants it: the matrix itself if it will do, or else room for a copy.
template <typename T>
class aligned_matrix {
 public:
  aligned_matrix(gpu *self, scratch_slot slot, const void *matrix, extent own, int64_t padded_rows)
      : self_(self), matrix_((T *)matrix), data_(matrix_), own_(own), padded_(own) {
    int64_t columns = padded(own.columns);
    bool will_do = own.rows == padded_rows && own.columns == columns && own.stride % PACK == 0 &&
                   (uintptr_t)matrix % MATMUL_ALIGNMENT == 0;
    if (will_do || !matrix) return;
    padded_ = {padded_rows, columns, columns};
    data_ = (T *)gpu_scratch(self, slot, padded_rows * columns * sizeof(T));
  }

  matmul_matrix for_reading() const {
    copy(data_, padded_, matrix_, own_);
    return for_writing();
  }
  matmul_matrix for_writing() const { return {data_, padded_.stride}; }
  void write_back() const { copy(matrix_, own_, data_, padded_); }

 private:
  void copy(T *to, extent to_extent, const T *from, extent from_extent) const {
    if (to == from) return;
    int64_t blocks = to_extent.rows * divide_up(to_extent.columns, BLOCK * PACK);
    launch(self_, copy_matrix<T>, {blocks}, to, to_extent, from, from_extent);
  }

  gpu *self_;
  T *matrix_, *data_;
  extent own_, padded_;
};

template <typename T>
aligned_matrix<T> align_weight(gpu *self, scratch_slot slot, const void *weight,
                               const linear_args &args) {
  extent own = {args.inputs, args.outputs, args.outputs};
  if (args.transposed) own = {args.outputs, args.inputs, args.inputs};
  return {self, slot, weight, own, padded(own.rows)};
}

// Some rows of the activations.
template <typename T>
struct band {
  gpu *self;
  const linear_args &args;
  int64_t first, rows;

  aligned_matrix<T> of_inputs(const void *matrix) const {
    return of(SCRATCH_INPUT, matrix, args.inputs, linear_input_stride(&args));
  }
  aligned_matrix<T> of_outputs(const void *matrix) const {
    return of(SCRATCH_OUTPUT, matrix, args.outputs, linear_output_stride(&args));
  }
  aligned_matrix<T> of(scratch_slot slot, const void *matrix, int64_t columns,
                       int64_t stride) const {
    const T *start = matrix ? (const T *)matrix + first * stride : nullptr;
    return {self, slot, start, {rows, columns, stride}, rows};
  }
};

float scale_of(const linear_args &args) { return args.scale != 0 ? args.scale : 1; }

template <typename T, typename Visit>
void for_each_band(gpu *self, const linear_args &args, Visit visit) {
  int64_t rows = args.rows;
  if (args.inputs % PACK || args.outputs % PACK) {
    int64_t row_bytes = padded(max(args.inputs, args.outputs)) * sizeof(T);
    rows = max(MAX_BAND_BYTES / row_bytes / PACK, int64_t{1}) * PACK;
  }
  for (int64_t first = 0; first < args.rows; first += rows) {
    visit(band<T>{self, args, first, min(rows, args.rows - first)});
  }
}

template <typename T>
void forward(gpu *self, const linear_args &args) {
  matmul_args product = {
      .columns = padded(args.outputs),
      .depth = padded(args.inputs),
      .scale = scale_of(args),
      .right = align_weight<T>(self, SCRATCH_WEIGHT, args.weight, args).for_reading(),
      .right_transposed = args.transposed,
      .result_type = self->base.precision};
  extent bias = {1, args.outputs, padded(args.outputs)};
  product.bias = aligned_matrix<T>(self, SCRATCH_STATISTICS, args.bias, bias, 1).for_reading().data;
  for_each_band<T>(self, args, [&](band<T> part) {
    aligned_matrix<T> output = part.of_outputs(args.output);
    product.rows = part.rows;
    product.left = part.of_inputs(args.input).for_reading();
    product.addend = part.of_outputs(args.residual).for_reading();
    product.result = output.for_writing();
    matmul_run(self, &product);
    output.write_back();
  });
}

template <typename T>
void add_weight_gradient(const band<T> &part, matmul_matrix d_output, matmul_matrix sums) {
  const linear_args &args = part.args;
  matmul_matrix input = part.of_inputs(args.input).for_reading();
  matmul_args product = {.rows = padded(args.transposed ? args.outputs : args.inputs),
                         .columns = padded(args.transposed ? args.inputs : args.outputs),
                         .depth = part.rows,
                         .scale = scale_of(args),
                         .left = args.transposed ? d_output : input,
                         .right = args.transposed ? input : d_output,
                         .left_transposed = true,
                         .result_type = DTYPE_FP32,
                         .addend = sums,
                         .result = sums};
  matmul_run(part.self, &product);
}

template <typename T>
void write_input_gradient(const band<T> &part, matmul_matrix d_output, matmul_matrix weight) {
  const linear_args &args = part.args;
  aligned_matrix<T> d_input = part.of_inputs(args.d_input);
  matmul_args product = {.rows = part.rows,
                         .columns = padded(args.inputs),
                         .depth = padded(args.outputs),
                         .scale = scale_of(args),
                         .left = d_output,
                         .right = weight,
                         .right_transposed = !args.transposed,
                         .result_type = part.self->base.precision,
                         .addend = part.of_inputs(args.d_residual).for_reading(),
                         .result = d_input.for_writing()};
  matmul_run(part.self, &product);
  d_input.write_back();
}

template <typename T>
void backward(gpu *self, const linear_args &args) {
  add_column_sums(self, matrix_terms<T>{(const T *)args.d_output, linear_output_stride(&args)},
                  args.rows, args.outputs, args.d_bias);
  if (!args.d_weight && !args.d_input) return;
  const void *wanted_weight = args.d_input ? args.weight : nullptr;
  matmul_matrix weight = align_weight<T>(self, SCRATCH_WEIGHT, wanted_weight, args).for_reading();
  auto d_weight = align_weight<float>(self, SCRATCH_WEIGHT_GRADIENT, args.d_weight, args);
  matmul_matrix sums = d_weight.for_reading();
  for_each_band<T>(self, args, [&](band<T> part) {
    matmul_matrix d_output = part.of_outputs(args.d_output).for_reading();
    if (args.d_weight) add_weight_gradient(part, d_output, sums);
    if (args.d_input) write_input_gradient(part, d_output, weight);
  });
  d_weight.write_back();
}

template <typename T, typename Array>
Array *skip(Array *array, int64_t elements) {
  return array ? (T *)array + elements : nullptr;
}

// Where only the last few outputs stand in the way of alignment, as with a vocabulary of 50,257 in
// wider rows, they are a part of their own and nothing else is copied.
template <typename T>
void run_in_parts(gpu *self, const linear_args &args, void (*run)(gpu *, const linear_args &)) {
  int64_t first = args.outputs / PACK * PACK;
  bool splits = first > 0 && first < args.outputs && args.transposed && args.inputs % PACK == 0 &&
                linear_output_stride(&args) % PACK == 0;
  if (!splits) return run(self, args);
  linear_args last = args, most = args;
  last.outputs -= first;
  last.weight = skip<T>(args.weight, first * args.inputs);
  last.d_weight = skip<float>(args.d_weight, first * args.inputs);
  last.bias = skip<T>(args.bias, first);
  last.d_bias = skip<float>(args.d_bias, first);
  last.residual = skip<T>(args.residual, first);
  last.output = skip<T>(args.output, first);
  last.d_output = skip<T>(args.d_output, first);
  run(self, last);
  most.outputs = first;
  most.d_residual = args.d_input;
  run(self, most);
}

}  // namespace

void cuda_linear_forward(device *base, const linear_args *args) {
  gpu *self = gpu_enter(base);
  FOR_PRECISION(self, run_in_parts)(self, *args, FOR_PRECISION(self, forward));
}

void cuda_linear_backward(device *base, const linear_args *args) {
  gpu *self = gpu_enter(base);
  FOR_PRECISION(self, run_in_parts)(self, *args, FOR_PRECISION(self, backward));
}
