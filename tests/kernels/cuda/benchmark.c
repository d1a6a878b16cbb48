// Times each operation at the sizes of GPT-2 124M, and the whole model's forward and backward.
// Usage: benchmark [bf16 | fp32]
#include <stdio.h>
#include <string.h>

#include "kernels/cuda/cuda.h"
#include "services/base/clock.h"
#include "tests/kernels/cuda/gpt2_trial.h"

static const model_config MODEL = {.layers = 12,
                                   .width = 768,
                                   .heads = 12,
                                   .context = 1024,
                                   .vocabulary = 50257,
                                   .hidden = 3072,
                                   .norm_epsilon = 1e-5,
                                   .tied = true};
static const int64_t SEQUENCES = 8;
enum { REPEATS = 30 };

// The mean time of a statement, in `seconds`, after a first run that is not counted.
#define TIME(arrays, seconds, statement)                          \
  do {                                                            \
    statement;                                                    \
    trial_finish(arrays);                                         \
    double start = clock_seconds();                               \
    for (int repeat = 0; repeat < REPEATS; repeat++) (statement); \
    trial_finish(arrays);                                         \
    (seconds) = (clock_seconds() - start) / REPEATS;              \
  } while (0)

// `flop` and `elements` are the least that the operation must compute or move; one of them is 0.
typedef struct work {
  double flop, elements;
} work;

static void report(const trial *arrays, const char *name, const char *pass, double seconds,
                   work done) {
  double bytes = done.elements * (double)dtype_size(arrays->device->precision);
  printf("%-24s %-8s %9.3f ms %7.0f %s\n", name, pass, 1e3 * seconds,
         (done.flop > 0 ? 1e-12 * done.flop : 1e-9 * bytes) / seconds,
         done.flop > 0 ? "TFLOP/s" : "GB/s");
}

#define MEASURE(arrays, name, pass, operation, args, ...)                              \
  do {                                                                                 \
    double seconds = 0;                                                                \
    TIME(arrays, seconds, (arrays)->device->table->operation((arrays)->device, args)); \
    report(arrays, name, pass, seconds, (work){__VA_ARGS__});                          \
  } while (0)

static void time_linear(trial *arrays, const char *name, int64_t inputs, int64_t outputs,
                        int options) {
  linear_args args = trial_linear(arrays, SEQUENCES * MODEL.context, inputs, outputs, options);
  double flop = 2.0 * (double)(args.rows * inputs * outputs);
  MEASURE(arrays, name, "forward", linear_forward, &args, .flop = flop);
  MEASURE(arrays, name, "backward", linear_backward, &args, .flop = 2 * flop);
  trial_clear(arrays);
}

static void time_attention(trial *arrays, const char *name, int64_t head_width) {
  attention_args args = trial_attention(
      arrays, (attention_args){SEQUENCES, MODEL.context, MODEL.width / head_width, head_width});
  arrays->device->table->rehearse(arrays->device, trial_attend, &args);
  double flop = 2.0 * (double)(SEQUENCES * MODEL.context * MODEL.context * MODEL.width);
  MEASURE(arrays, name, "forward", attention_forward, &args, .flop = flop);
  MEASURE(arrays, name, "backward", attention_backward, &args, .flop = 2.5 * flop);
  trial_clear(arrays);
}

static void time_rowwise(trial *arrays) {
  int64_t rows = SEQUENCES * MODEL.context;
  double stream = (double)(rows * MODEL.width);
  embedding_args embedding =
      trial_embedding(arrays, SEQUENCES, MODEL.context, MODEL.width, MODEL.vocabulary);
  MEASURE(arrays, "embedding", "forward", embedding_forward, &embedding, .elements = 2 * stream);
  MEASURE(arrays, "embedding", "backward", embedding_backward, &embedding, .elements = stream);
  trial_clear(arrays);

  layer_norm_args norm = trial_layer_norm(arrays, rows, MODEL.width);
  MEASURE(arrays, "layer norm", "forward", layer_norm_forward, &norm, .elements = 2 * stream);
  MEASURE(arrays, "layer norm", "backward", layer_norm_backward, &norm, .elements = 4 * stream);
  trial_clear(arrays);

  gelu_args gelu = trial_gelu(arrays, rows * MODEL.hidden);
  MEASURE(arrays, "GELU", "forward", gelu_forward, &gelu, .elements = 2.0 * (double)gelu.count);
  MEASURE(arrays, "GELU", "backward", gelu_backward, &gelu, .elements = 3.0 * (double)gelu.count);
  trial_clear(arrays);

  cross_entropy_args loss = trial_cross_entropy(arrays, rows, MODEL.vocabulary);
  MEASURE(arrays, "cross-entropy", "both", cross_entropy, &loss,
          .elements = 2.0 * (double)(rows * MODEL.vocabulary));
  trial_clear(arrays);
}

static void time_model(trial *arrays) {
  gpt2_trial model = gpt2_trial_create(arrays, &MODEL, SEQUENCES);
  double seconds = 0;
  TIME(arrays, seconds, gpt2_trial_run(&model));
  printf("%-24s %-8s %9.3f ms %7.0f tokens/s\n", "GPT-2 124M", "both", 1e3 * seconds,
         (double)(SEQUENCES * MODEL.context) / seconds);
  gpt2_trial_clear(&model);
  trial_clear(arrays);
}

int main(int count, char **arguments) {
  const char *precision = count > 1 ? arguments[1] : "bf16";
  bool fp32 = strcmp(precision, "fp32") == 0;
  if (count > 2 || (!fp32 && strcmp(precision, "bf16") != 0)) {
    fprintf(stderr, "usage: benchmark [bf16 | fp32]\n");
    return 2;
  }
  status error = {0};
  trial arrays = {cuda_open(fp32 ? DTYPE_FP32 : DTYPE_BF16, 0, &error)};
  if (!arrays.device) {
    fprintf(stderr, "benchmark: %s\n", error.message);
    return 1;
  }
  printf("%s, %s, %d sequences of %d tokens\n", arrays.device->name, precision, (int)SEQUENCES,
         (int)MODEL.context);
  time_rowwise(&arrays);
  time_attention(&arrays, "attention, heads of 64", 64);
  time_attention(&arrays, "attention, heads of 128", 128);
  time_linear(&arrays, "linear, qkv", MODEL.width, 3 * MODEL.width, WITH_BIAS);
  time_linear(&arrays, "linear, projection", MODEL.width, MODEL.width, WITH_BIAS | WITH_RESIDUAL);
  time_linear(&arrays, "linear, expansion", MODEL.width, MODEL.hidden, WITH_BIAS);
  time_linear(&arrays, "linear, contraction", MODEL.hidden, MODEL.width, WITH_BIAS | WITH_RESIDUAL);
  time_linear(&arrays, "linear, logits", MODEL.width, MODEL.vocabulary, WITH_TRANSPOSE);
  time_model(&arrays);
  arrays.device->table->destroy(arrays.device);
  return 0;
}
