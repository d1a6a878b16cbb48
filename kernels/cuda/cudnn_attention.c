// cuDNN knows attention by the pattern of its operations, so their order and the factor of one are
// not free. The axes are sequences, heads, tokens, and a head's width or the keys.
#include "kernels/cuda/cudnn_attention.h"

#include <math.h>

#include "services/base/memory.h"

enum { QUERY_AXIS = 2, KEY_AXIS = 3, SCRATCH_ALIGNMENT = 256 };

enum array_number {
  QUERIES = 1,
  KEYS,
  VALUES,
  OUTPUT,
  LOG_SUM_EXP,
  D_OUTPUT,
  D_QUERIES,
  D_KEYS,
  D_VALUES,
  MEAN_PRODUCTS,  // output . d_output, for each query
  SCALE,
  MINUS_INFINITY,
  ONE,
  ARRAY_NUMBERS,
};

typedef struct layouts {
  cudnn_layout queries, keys;  // within qkv; values lie as keys do
  cudnn_layout output, scores, statistics;
} layouts;

// Some heads of an array [sequences, length, all_heads, head_width].
static cudnn_layout some_heads(const attention_args *shape, int64_t heads, int64_t all_heads) {
  int64_t row = all_heads * shape->head_width;
  return (cudnn_layout){DNN_DATA_BFLOAT16,
                        {shape->sequences, heads, shape->length, shape->head_width},
                        {shape->length * row, shape->head_width, row, 1}};
}

static cudnn_layout for_each_query(const attention_args *shape, int type, int64_t columns) {
  return cudnn_dense(type, shape->sequences, shape->heads, shape->length, columns);
}

static layouts lay_out(const attention_args *shape) {
  int64_t key_heads = attention_key_heads(shape), all_heads = shape->heads + 2 * key_heads;
  return (layouts){.queries = some_heads(shape, shape->heads, all_heads),
                   .keys = some_heads(shape, key_heads, all_heads),
                   .output = some_heads(shape, shape->heads, shape->heads),
                   .scores = for_each_query(shape, DNN_DATA_FLOAT, shape->length),
                   .statistics = for_each_query(shape, DNN_DATA_FLOAT, 1)};
}

static cudnn_tensor between_as(cudnn_graph *graph, cudnn_layout layout, int type) {
  layout.type = type;
  return cudnn_graph_between(graph, layout);
}

// The result is laid out as `first`.
static cudnn_tensor combine(cudnn_graph *graph, int mode, cudnn_tensor first, cudnn_tensor second) {
  return cudnn_graph_apply(graph, (cudnn_pointwise){mode, first, second},
                           cudnn_graph_between(graph, first.layout));
}

static cudnn_tensor map(cudnn_graph *graph, int mode, cudnn_tensor values) {
  return combine(graph, mode, values, (cudnn_tensor){0});
}

static cudnn_tensor indices(cudnn_graph *graph, cudnn_tensor scores, int64_t axis) {
  return cudnn_graph_apply(graph, (cudnn_pointwise){DNN_POINTWISE_GEN_INDEX, scores, .axis = axis},
                           between_as(graph, scores.layout, DNN_DATA_INT32));
}

static cudnn_tensor hide_later_keys(cudnn_graph *graph, cudnn_tensor scores) {
  cudnn_tensor query = indices(graph, scores, QUERY_AXIS), key = indices(graph, scores, KEY_AXIS);
  cudnn_tensor sees = cudnn_graph_apply(graph, (cudnn_pointwise){DNN_POINTWISE_CMP_GE, query, key},
                                        between_as(graph, scores.layout, DNN_DATA_BOOLEAN));
  cudnn_tensor hidden = cudnn_graph_scalar(graph, MINUS_INFINITY);
  return cudnn_graph_apply(graph,
                           (cudnn_pointwise){DNN_POINTWISE_BINARY_SELECT, scores, hidden, sees},
                           cudnn_graph_between(graph, scores.layout));
}

// What both passes start with.
typedef struct scoring {
  cudnn_tensor queries, turned_keys, scale, scores;
} scoring;

static scoring score(cudnn_graph *graph, const layouts *of) {
  scoring made;
  made.queries = cudnn_graph_array(graph, QUERIES, of->queries);
  made.turned_keys = cudnn_graph_array(graph, KEYS, cudnn_transposed(of->keys));
  made.scale = cudnn_graph_scalar(graph, SCALE);
  cudnn_tensor products = cudnn_graph_multiply(graph, made.queries, made.turned_keys,
                                               cudnn_graph_between(graph, of->scores));
  made.scores = combine(graph, DNN_POINTWISE_MUL, products, made.scale);
  return made;
}

static cudnn_tensor over_rows(cudnn_graph *graph, const layouts *of, int mode, cudnn_tensor from) {
  return cudnn_graph_reduce(graph, mode, from, cudnn_graph_between(graph, of->statistics));
}

static void describe_forward(cudnn_graph *graph, const attention_args *shape) {
  layouts of = lay_out(shape);
  cudnn_tensor scores = hide_later_keys(graph, score(graph, &of).scores);
  cudnn_tensor peaks = over_rows(graph, &of, DNN_REDUCE_TENSOR_MAX, scores);
  cudnn_tensor powers =
      map(graph, DNN_POINTWISE_EXP, combine(graph, DNN_POINTWISE_SUB, scores, peaks));
  cudnn_tensor totals = over_rows(graph, &of, DNN_REDUCE_TENSOR_ADD, powers);
  cudnn_tensor logs = map(graph, DNN_POINTWISE_LOG, totals);
  cudnn_graph_apply(graph, (cudnn_pointwise){DNN_POINTWISE_ADD, peaks, logs},
                    cudnn_graph_array(graph, LOG_SUM_EXP, of.statistics));
  cudnn_tensor weights =
      cudnn_graph_apply(graph, (cudnn_pointwise){DNN_POINTWISE_DIV, powers, totals},
                        between_as(graph, of.scores, DNN_DATA_BFLOAT16));
  cudnn_tensor values = cudnn_graph_array(graph, VALUES, of.keys);
  cudnn_graph_multiply(graph, weights, values, cudnn_graph_array(graph, OUTPUT, of.output));
}

static cudnn_tensor average_products(cudnn_graph *graph, const attention_args *shape,
                                     cudnn_tensor d_output) {
  layouts of = lay_out(shape);
  cudnn_tensor output = cudnn_graph_array(graph, OUTPUT, of.output);
  cudnn_tensor products = cudnn_graph_apply(
      graph, (cudnn_pointwise){DNN_POINTWISE_MUL, d_output, output},
      cudnn_graph_between(graph, for_each_query(shape, DNN_DATA_FLOAT, shape->head_width)));
  cudnn_tensor sums = over_rows(graph, &of, DNN_REDUCE_TENSOR_ADD, products);
  cudnn_tensor one = cudnn_graph_scalar(graph, ONE);
  return cudnn_graph_apply(graph, (cudnn_pointwise){DNN_POINTWISE_MUL, sums, one},
                           cudnn_graph_array(graph, MEAN_PRODUCTS, of.statistics));
}

// The gradient of the keys or the values: factors' x rows, summed over the heads that share them.
static void gather(cudnn_graph *graph, const attention_args *shape, cudnn_tensor factors,
                   cudnn_tensor rows, int64_t number) {
  cudnn_tensor turned = cudnn_graph_transpose(graph, factors);
  cudnn_tensor gradient = cudnn_graph_array(graph, number, lay_out(shape).keys);
  if (attention_key_heads(shape) == shape->heads) {
    cudnn_graph_multiply(graph, turned, rows, gradient);
    return;
  }
  cudnn_tensor each_head =
      cudnn_graph_between(graph, for_each_query(shape, DNN_DATA_BFLOAT16, shape->head_width));
  cudnn_graph_multiply(graph, turned, rows, each_head);
  cudnn_graph_reduce(graph, DNN_REDUCE_TENSOR_ADD, each_head, gradient);
}

// The last product writes the queries' gradient itself. Through an fp32 array, it would ask for the
// engines that sum with atomics.
static void describe_backward(cudnn_graph *graph, const attention_args *shape) {
  layouts of = lay_out(shape);
  cudnn_tensor d_output = cudnn_graph_array(graph, D_OUTPUT, of.output);
  cudnn_tensor means = average_products(graph, shape, d_output);
  scoring made = score(graph, &of);
  cudnn_tensor log_sums = cudnn_graph_array(graph, LOG_SUM_EXP, of.statistics);
  cudnn_tensor logs = combine(graph, DNN_POINTWISE_SUB, made.scores, log_sums);
  cudnn_tensor weights = map(graph, DNN_POINTWISE_EXP, hide_later_keys(graph, logs));
  gather(graph, shape, weights, d_output, D_VALUES);

  cudnn_tensor turned_values = cudnn_graph_array(graph, VALUES, cudnn_transposed(of.keys));
  cudnn_tensor d_weights =
      cudnn_graph_multiply(graph, d_output, turned_values, cudnn_graph_between(graph, of.scores));
  cudnn_tensor centred = combine(graph, DNN_POINTWISE_SUB, d_weights, means);
  cudnn_tensor d_scores = combine(graph, DNN_POINTWISE_MUL, centred, weights);
  cudnn_tensor d_products = combine(graph, DNN_POINTWISE_MUL, d_scores, made.scale);
  gather(graph, shape, d_products, made.queries, D_KEYS);
  cudnn_tensor keys = cudnn_graph_transpose(graph, made.turned_keys);
  cudnn_graph_multiply(graph, d_products, keys, cudnn_graph_array(graph, D_QUERIES, of.queries));
}

bool cudnn_attention_plan(cudnn_graph *graph, attention_pass pass, const attention_args *shape,
                          cudnn_target target, status *error) {
  (pass == PASS_FORWARD ? describe_forward : describe_backward)(graph, shape);
  return cudnn_graph_plan(graph, target, error);
}

// The scratch memory has cuDNN's workspace, and then the mean products.
static size_t products_offset(const cudnn_graph *graph) {
  size_t bytes = (size_t)graph->workspace_bytes;
  return (bytes + SCRATCH_ALIGNMENT - 1) / SCRATCH_ALIGNMENT * SCRATCH_ALIGNMENT;
}

size_t cudnn_attention_scratch_bytes(const cudnn_graph *graph, const attention_args *shape) {
  size_t queries = (size_t)(shape->sequences * shape->heads * shape->length);
  return products_offset(graph) + queries * sizeof(float);
}

// Forward has no gradients' arrays.
static const void *advance(const void *array, int64_t elements) {
  return array ? (const uint16_t *)array + elements : NULL;
}

bool cudnn_attention_run(const cudnn_graph *graph, cudnn_handle handle, const attention_args *args,
                         int64_t first, void *scratch, status *error) {
  _Alignas(DNN_ALIGNMENT) float scale = 1 / sqrtf((float)args->head_width), hidden = -INFINITY,
                                one = 1;
  int64_t tokens = first * args->length, queries = args->heads * args->head_width;
  int64_t keys = attention_key_heads(args) * args->head_width;
  const void *addresses[ARRAY_NUMBERS] = {
      [OUTPUT] = advance(args->output, tokens * queries),
      [LOG_SUM_EXP] = args->log_sum_exp + tokens * args->heads,
      [D_OUTPUT] = advance(args->d_output, tokens * queries),
      [MEAN_PRODUCTS] = (char *)scratch + products_offset(graph),
      [SCALE] = &scale,
      [MINUS_INFINITY] = &hidden,
      [ONE] = &one};
  int64_t starts[] = {0, queries, queries + keys};
  for (size_t part = 0; part < ARRAY_LENGTH(starts); part++) {
    int64_t start = tokens * (queries + 2 * keys) + starts[part];
    addresses[QUERIES + part] = advance(args->qkv, start);
    addresses[D_QUERIES + part] = advance(args->d_qkv, start);
  }
  return cudnn_graph_run(graph, handle, addresses, scratch, error);
}
