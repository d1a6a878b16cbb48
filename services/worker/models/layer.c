// A layer: attention and a feed-forward network, each behind a norm and added to the stream.
#include "services/worker/models/projection.h"

layer_norm_args run_describe_norm(const run *self, model_part part, const void *input,
                                  const norm_arrays *arrays, void *d_input) {
  return (layer_norm_args){.rows = self->rows,
                           .width = self->stage->config.width,
                           .epsilon = (float)self->stage->config.norm_epsilon,
                           .input = input,
                           .gain = run_weight(self, part, ROLE_WEIGHT),
                           .bias = run_weight(self, part, ROLE_BIAS),
                           .output = arrays->output,
                           .mean = arrays->mean,
                           .inverse_deviation = arrays->inverse_deviation,
                           .d_output = self->stage->d_branch,
                           .d_input = run_trains_below(self, part) ? d_input : NULL,
                           .d_gain = run_gradient(self, part, ROLE_WEIGHT),
                           .d_bias = run_gradient(self, part, ROLE_BIAS)};
}

typedef struct attention_half {
  layer_norm_args norm;
  projection in;
  rotary_args rotary;  // without a table in a family that has none
  attention_args attention;
  projection out;
} attention_half;

static attention_args describe_mixing(const run *self) {
  const model_config *config = &self->stage->config;
  int64_t layer = self->block->index - 1;
  attention_args args = {.sequences = self->sequences,
                         .length = self->length,
                         .heads = config->heads,
                         .head_width = model_head_width(config),
                         .key_heads = model_key_heads(config),
                         .window = model_window(config, layer),
                         .positions = self->positions,
                         .qkv = self->arrays->qkv,
                         .output = self->arrays->attended,
                         .log_sum_exp = self->arrays->log_sum_exp,
                         .d_output = self->stage->d_branch,
                         .d_qkv = self->stage->d_wide};
  if (self->extension) {
    args.cached = self->extension->cached;
    args.capacity = self->extension->capacity;
    size_t stride = transformer_cache_stride(config, self->device->precision, args.capacity);
    args.cache = (char *)self->extension->cache + (size_t)layer * stride;
  }
  return args;
}

static attention_half describe_attention(const run *self) {
  const transformer *stage = self->stage;
  const block_arrays *arrays = self->arrays;
  attention_args mixing = describe_mixing(self);
  attention_half made = {
      .norm =
          run_describe_norm(self, PART_ATTENTION_NORM, self->input, &arrays->norm, self->d_input),
      .in = {PART_QUERY, PART_VALUE, .input = arrays->norm.output, .output = arrays->qkv,
             .d_output = stage->d_wide, .d_input = stage->d_branch},
      .rotary = {mixing.sequences, mixing.length, mixing.heads, mixing.key_heads, mixing.head_width,
                 .positions = self->positions, .table = stage->rotary_table, .qkv = arrays->qkv,
                 .d_qkv = stage->d_wide},
      .attention = mixing,
      .out = {PART_ATTENTION_OUT, PART_ATTENTION_OUT, .input = arrays->attended,
              .residual = self->input, .output = arrays->middle, .d_output = stage->d_stream,
              .d_input = stage->d_branch}};
  made.norm.d_residual = stage->d_stream;
  return made;
}

typedef struct feed_half {
  layer_norm_args norm;
  projection in;
  bool gated;
  swiglu_args swiglu;
  gelu_args gelu;
  projection out;
} feed_half;

static feed_half describe_feed(const run *self) {
  const transformer *stage = self->stage;
  const block_arrays *arrays = self->arrays;
  bool gated = stage->sizes[PART_GATE].outputs > 0;
  feed_half made = {
      .norm = run_describe_norm(self, PART_FEED_NORM, arrays->middle, &arrays->feed_norm,
                                stage->d_stream),
      .in = {PART_GATE, PART_UP, .input = arrays->feed_norm.output, .output = arrays->expanded,
             .d_output = gated ? arrays->expanded : stage->d_wide, .d_input = stage->d_branch},
      .gated = gated,
      .swiglu = {self->rows, stage->config.hidden, .input = arrays->expanded,
                 .output = arrays->activated, .d_output = stage->d_wide,
                 .d_input = arrays->expanded},
      .gelu = {self->rows * stage->config.hidden, .input = arrays->expanded,
               .output = arrays->activated, .d_output = stage->d_wide, .d_input = stage->d_wide},
      .out = {PART_DOWN, PART_DOWN, .input = arrays->activated, .residual = arrays->middle,
              .output = self->output, .d_output = self->d_output, .d_input = stage->d_wide}};
  made.norm.d_residual = self->d_output;
  return made;
}

void layer_forward(const run *self) {
  device *on = self->device;
  attention_half attention = describe_attention(self);
  on->table->layer_norm_forward(on, &attention.norm);
  projection_forward(self, &attention.in);
  if (attention.rotary.table) on->table->rotary_forward(on, &attention.rotary);
  on->table->attention_forward(on, &attention.attention);
  projection_forward(self, &attention.out);

  feed_half feed = describe_feed(self);
  on->table->layer_norm_forward(on, &feed.norm);
  projection_forward(self, &feed.in);
  if (feed.gated) {
    on->table->swiglu_forward(on, &feed.swiglu);
  } else {
    on->table->gelu_forward(on, &feed.gelu);
  }
  projection_forward(self, &feed.out);
}

void layer_backward(const run *self) {
  device *on = self->device;
  feed_half feed = describe_feed(self);
  projection_backward(self, &feed.out);
  if (!run_trains_below(self, PART_DOWN)) return;
  if (feed.gated) {
    on->table->swiglu_backward(on, &feed.swiglu);
  } else {
    on->table->gelu_backward(on, &feed.gelu);
  }
  projection_backward(self, &feed.in);
  if (!run_trains_below(self, PART_GATE)) return;
  on->table->layer_norm_backward(on, &feed.norm);
  if (!run_trains_below(self, PART_FEED_NORM)) return;

  attention_half attention = describe_attention(self);
  projection_backward(self, &attention.out);
  if (!run_trains_below(self, PART_ATTENTION_OUT)) return;
  on->table->attention_backward(on, &attention.attention);
  if (attention.rotary.table) on->table->rotary_backward(on, &attention.rotary);
  projection_backward(self, &attention.in);
  if (run_trains_below(self, PART_QUERY)) on->table->layer_norm_backward(on, &attention.norm);
}

// A larger layer's forward takes an H100 over 0.1 ms, in which the host queues the next one's.
static const double MOST_REPEATED_PRODUCTS = 0x1p35;

typedef struct layer_work {
  const run *self;
  void (*direction)(const run *self);
} layer_work;

static void do_work(device *on, const void *context) {
  const layer_work *work = context;
  run there = *work->self;
  there.device = on;
  work->direction(&there);
}

void layer_repeat(const run *self, void (*direction)(const run *self)) {
  device *on = self->device;
  double weights = 0;
  for (int i = 0; i < self->block->span_count; i++)
    weights += (double)self->block->spans[i].elements;
  // With a cache, no two passes are alike.
  if (on->table->repeat && !self->extension &&
      weights * (double)self->rows <= MOST_REPEATED_PRODUCTS) {
    on->table->repeat(on, do_work, &(layer_work){self, direction});
  } else {
    direction(self);
  }
}
