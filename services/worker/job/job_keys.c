#include "services/worker/job/job_keys.h"

#define SETTING(field) offsetof(job_settings, field)
#define JOB(field) SETTING(job.field)
#define PREPARE(field) JOB(data.prepare.field)
#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

// The ranges keep products of sizes, such as steps * step_every * micro_batch, within 63 bits.
// Choices are in the order of their enums.
const key job_keys[] = {
    {"out", KEY_TEXT, JOB(out), .help = "The run's folder. Required."},
    {"name", KEY_TEXT, JOB(name),
     .help = "Begins the names of the job's components. By default the last part of `out`, "
             "to which `train` adds a random ending on `services`."},

    {"model.type", KEY_CHOICE, JOB(model.type), "gpt2", .choices = model_type_names,
     .help = "The architecture."},
    {"model.path", KEY_TEXT, JOB(model_name),
     .help =
         "A model to start from: a folder in Hugging Face's layout, or OWNER/NAME on their hub. "
         "It gives the sizes and the tokenizer."},
    {"model.revision", KEY_TEXT, JOB(model_revision),
     .help = "On the hub: a branch, a tag or a commit. By default `main`, as it is when the run "
             "begins."},
    {"model.layers", KEY_INTEGER, JOB(model.layers), "4", "[1, 256]",
     .help = "Transformer blocks."},
    {"model.width", KEY_INTEGER, JOB(model.width), "128", "[1, 32768]",
     .help = "The size of a token's vector."},
    {"model.heads", KEY_INTEGER, JOB(model.heads), "4", "[1, 1024]",
     .help = "Attention heads. They must divide the width."},
    {"model.key_heads", KEY_INTEGER, JOB(model.key_heads), .range = "[1, 1024]",
     .help = "Heads of keys and values, outside `gpt2`. By default `model.heads`."},
    {"model.hidden", KEY_INTEGER, JOB(model.hidden), .range = "[1, 262144]",
     .help = "The feed-forward width. By default 4 widths in `gpt2`, and else about 8/3."},
    {"model.context", KEY_INTEGER, JOB(length), "64", "[1, 131072]",
     .help = "Tokens in a sequence. With `model.path`, that model's or fewer: with a tokenizer, by "
             "default what suits the data."},
    {"model.tied", KEY_FLAG, JOB(model.tied), "true",
     .help = "Whether the output layer is the token embedding."},
    {"model.freeze", KEY_TREE, JOB(model.frozen),
     .help = "What is not trained: the embedding and this many layers, or a list of names."},
    {"model.stream", KEY_FLAG, JOB(streams), "false",
     .help = "Keeps weights and gradients off the device but for two layers, and computes each "
             "layer again in backward."},
    {"lora.rank", KEY_INTEGER, JOB(model.lora.rank), "0", "[0, 4096]",
     .help = "Trains adapters of this rank, and nothing else. 0 has none."},
    {"lora.alpha", KEY_NUMBER, JOB(model.lora.alpha), "8", "(0, 1e9]",
     .help = "An adapter's product counts alpha / rank times."},
    {"lora.targets", KEY_TREE, JOB(model.lora.targets),
     .help = "A list of modules, or `all-linear`. By default `q_proj` and `v_proj`, or `c_attn`."},
    {"lora.merge", KEY_FLAG, JOB(model.lora.merge), "false",
     .help = "Whether the result is the whole model with its adapters added, or those alone."},
    {"model.task", KEY_TEXT, JOB(torch.task),
     .help = "FILE.py:FUNCTION or MODULE:FUNCTION, which returns a PyTorch model with its data, in "
             "place of the other `model` and `data` keys."},
    {"model.args", KEY_TREE, JOB(torch.args), .help = "A mapping: that function's arguments."},
    {"data.text", KEY_TEXT, JOB(text),
     .help = "The file to learn from: text, JSON Lines, CSV or a token file. A model without a "
             "tokenizer takes its bytes. Required."},
    {"data.validation", KEY_TEXT, JOB(data.validation),
     .help = "A held-out file. By default the end of `data.text` is held out."},
    {"data.held_out", KEY_NUMBER, JOB(data.held_out), "0.1", "[0, 1)",
     .help = "The share of that end."},
    {"data.format", KEY_CHOICE, PREPARE(format), "auto", .choices = prepare_formats,
     .help = "`auto` goes by the file's ending."},
    {"data.encoding", KEY_TEXT, PREPARE(encoding), "utf-8", .help = "Such as utf-16 or cp1252."},
    {"data.columns.text", KEY_TEXT, PREPARE(text),
     .help = "The column or key with documents, if it has no usual name."},
    {"data.columns.messages", KEY_TEXT, PREPARE(messages), .help = "Likewise, for conversations."},
    {"data.columns.prompt", KEY_TEXT, PREPARE(prompt), .help = "Likewise, for prompts."},
    {"data.columns.completion", KEY_TEXT, PREPARE(completion),
     .help = "Likewise, for their answers."},
    {"data.control_tokens", KEY_FLAG, PREPARE(control_tokens), "false",
     .help = "Whether a message that spells a special token means that token."},
    {"data.pack", KEY_FLAG, JOB(data.pack), "true", .help = "Whether examples share sequences."},
    {"bucketing.tokens", KEY_INTEGER, JOB(bucketing.tokens), "0", "[0, 16777216]",
     .help = "Makes micro-batches of examples of like length, with at most this many tokens with "
             "the padding, in place of `micro_batch` and of packing. 0 does not."},
    {"bucketing.batches", KEY_INTEGER, JOB(bucketing.batches), "16", "[1, 65536]",
     .help = "Micro-batches whose examples are sorted together. More of them need less padding."},
    {"bucketing.look_ahead", KEY_INTEGER, JOB(bucketing.look_ahead), "65536", "[1, 1e9]",
     .help = "The most examples that are sorted together."},
    {"tasks", KEY_TREE, JOB(task_tree),
     .help = "For models that share components: a mapping of names to each task's `components`, "
             "`data` or `args`, `weight`, `first_step` and `rank`."},
    {"task_sampling", KEY_CHOICE, JOB(tasks.sampling), "weighted",
     .choices = CHOICES("weighted", "round_robin"),
     .help = "How a rank picks one of its tasks for each step."},
    {"components", KEY_TREE, JOB(component_tree),
     .help = "With native `tasks`: a mapping such as `{shared: {layers: 4}}`. By default a "
             "component between embedding and head has `model.layers`."},

    {"steps", KEY_INTEGER, JOB(steps), "1000", "[1, 1e9]", .help = "Optimizer steps."},
    {"epochs", KEY_INTEGER, JOB(epochs), "0", "[0, 1e9]",
     .help = "Passes over the data. If `steps` is given too, the job ends at the earlier."},
    {"micro_batch", KEY_INTEGER, JOB(micro_batch), "4", "[1, 65536]",
     .help = "Sequences in a micro-batch."},
    {"step_every", KEY_INTEGER, JOB(step_every), "4", "[1, 65536]",
     .help = "Micro-batches in a step."},
    {"loss_multiplier", KEY_NUMBER, JOB(loss_multiplier), "1", "(0, 1e9]",
     .help = "The gradients are those of the loss times this."},
    {"seed", KEY_INTEGER, JOB(seed), "0", "[0, inf)",
     .help = "Decides the first weights and the order of the data."},
    {"device", KEY_CHOICE, JOB(device), "auto", .choices = CHOICES("auto", "cpu", "cuda"),
     .help = "`auto` takes a GPU where there is one."},
    {"gpu_memory_gib", KEY_NUMBER, JOB(gpu_memory_gib), "0", "[0, 1e6]",
     .help = "The most memory that a native model's workers take of a GPU. 0 for no limit."},
    {"precision", KEY_CHOICE, JOB(precision), "auto", .choices = CHOICES("auto", "fp32", "bf16"),
     .help = "Of forward and backward. `auto` is bf16 where the hardware has it."},
    {"threads", KEY_INTEGER, JOB(threads), "0", "[0, 1024]",
     .help = "Of each worker. 0 shares a machine's processors among its workers, by their stages' "
             "costs."},

    {"pipeline.stages", KEY_INTEGER, JOB(stages), "2", "[1, 64]",
     .help = "Parts of the model, at most one a layer, each with a worker. A model of one layer "
             "gets 1 by default."},
    {"pipeline.cuts", KEY_TREE, JOB(torch.cuts),
     .help = "With `model.task`: the layers that begin the stages after the first. By default the "
             "stages get equal costs."},
    {"pipeline.replicas", KEY_INTEGER, JOB(replicas), "1", "[1, 1024]",
     .help = "Copies of the pipeline. Each adds `step_every` micro-batches of its own to a step."},
    {"pipeline.layers", KEY_TREE, JOB(model.cuts),
     .help = "A list of each stage's number of layers. By default their costs are made even."},
    {"pipeline.placement", KEY_TREE, JOB(placement),
     .help = "A list of each stage's device, from 0. Stages may share one. `weighpoint plan` finds "
             "a good one."},
    {"pipeline.transport", KEY_CHOICE, JOB(transport), "auto",
     .choices = CHOICES("auto", "grpc", "nccl"),
     .help = "Between ranks on GPUs. `auto` takes NCCL if it works and the job has neither TLS nor "
             "a token, `nccl` insists on it, and `grpc` sends everything through the host."},
    {"pipeline.transport_seconds", KEY_NUMBER, JOB(transport_seconds), "60", "(0, 1e6]",
     .help = "How long NCCL may take to connect, or to move one tensor."},
    {"pipeline.schedule", KEY_CHOICE, JOB(schedule), "auto",
     .choices = CHOICES("async", "sync", "gpipe", "seq", "auto"),
     .help = "All but `async` drain the pipeline at each step. `auto` is `async` where that costs "
             "no quality, or the job has one of `async`'s own keys; else `sync`."},
    {"pipeline.lag", KEY_TREE, SETTING(lag),
     .help = "Micro-batches that the service gets for a step in `async`: a number, or `step` for "
             "weights that are one whole step late. By default 1, and on a GPU up to a step."},
    {"pipeline.predict", KEY_CHOICE, JOB(predict), "linear",
     .choices = CHOICES("msnag", "linear", "none"),
     .help = "How `async` predicts the weights on which a gradient will land."},
    {"pipeline.nag", KEY_FLAG, JOB(nag), "false",
     .help = "Predicts one step even for weights that are not stale."},
    {"pipeline.look_ahead", KEY_FLAG, JOB(look_ahead),
     .help = "Predicts all weights one step further than they are stale. By default on in `async`, "
             "unless the job names `pipeline.predict` or has `nag`."},
    {"pipeline.flush_first", KEY_INTEGER, JOB(flush_first), .range = "[0, 1e9]",
     .help = "`async` drains the pipeline after each of its first so many steps. By default twice "
             "the warm-up, unless the job names `pipeline.predict`."},
    {"pipeline.flush_every", KEY_INTEGER, JOB(flush_every), "0", "[0, 1e9]",
     .help = "Steps between later drains in `async`. 0 is never."},
    {"pipeline.max_depth", KEY_INTEGER, JOB(max_depth), .range = "[0, 1e9]",
     .help = "Caps a stage's depth, and so its staleness and activations. Stages at the cap run "
             "in turn."},
    {"pipeline.stash", KEY_FLAG, JOB(stash), "true",
     .help = "Whether backward uses the weights of its forward, or the stage's latest."},
    {"pipeline.recompute", KEY_FLAG, JOB(recompute), "false",
     .help = "Keeps only a stage's inputs, and repeats each forward before its backward."},
    {"pipeline.gap_aware", KEY_FLAG, JOB(gap_aware), "false",
     .help = "Damps each gradient by how far its weight has moved since the forward."},

    {"optimizer", KEY_TREE, JOB(optimizer),
     .help = "A mapping: `type`, by default `adamw`, and its arguments under PyTorch's names."},
    {"lr_schedule", KEY_TREE, JOB(lr_schedule),
     .help = "A mapping: `type`, by default `constant`, `warmup_steps`, and the type's own keys. "
             "`total_steps` is `steps` unless it is given."},
    {"clip_norm", KEY_NUMBER, JOB(clip_norm), "0", "[0, inf)",
     .help = "The bound on the gradient's norm. 0 does not clip."},
    {"clip_mode", KEY_CHOICE, JOB(clip), "auto",
     .choices = CHOICES("auto", "local", "proportional", "global"),
     .help = "Whose norm is bounded. `auto` is `proportional` for `async`, else `global`."},

    {"eval_every", KEY_INTEGER, JOB(eval_every), "0", "[0, 1e9]",
     .help = "Steps between validation losses; with `epochs`, by default an epoch's. The last "
             "step always gets one."},
    {"eval_batches", KEY_INTEGER, JOB(eval_batches), "64", "[1, 1e9]",
     .help = "The most micro-batches of held-out text in a validation loss."},
    {"early_stopping.patience", KEY_INTEGER, JOB(early_stopping.evaluations), "0", "[0, 1e9]",
     .help =
         "Finishes the job after so many evaluations in a row with no improvement. 0 never does."},
    {"early_stopping.metric", KEY_TEXT, JOB(early_stopping.metric), "val_loss",
     .help = "The figure to improve, as metrics.jsonl calls it."},
    {"early_stopping.mode", KEY_CHOICE, JOB(early_stopping.mode), "auto",
     .choices = CHOICES("auto", "min", "max"),
     .help = "Which way is better. `auto` is `min` for a loss, a perplexity, an error or `mse`."},
    {"early_stopping.min_delta", KEY_NUMBER, JOB(early_stopping.min_delta), "0", "[0, inf)",
     .help = "An improvement must be more than this."},
    {"gap_every", KEY_INTEGER, JOB(gap_every), "10", "[0, 1e9]",
     .help = "Steps between measurements of the gap for statistics.jsonl, each of which reads the "
             "weights once more. 0 is never."},
    {"commit_every", KEY_INTEGER, JOB(commit_every), "0", "[0, 1e9]",
     .help = "Steps between commits. 0 goes by `commit_seconds`."},
    {"commit_seconds", KEY_NUMBER, JOB(commit_seconds), "120", "(0, 1e9]",
     .help = "Seconds between commits."},
    {"keep_last", KEY_INTEGER, JOB(keep_last), "1", "[1, 1000]",
     .help = "How many of the newest commits are kept."},
    {"keep_best", KEY_INTEGER, JOB(keep_best), "0", "[0, 1000]",
     .help =
         "How many commits are kept for their low `val_loss`. It needs `eval_every`, and commits "
         "those steps."},
    {"hang_seconds", KEY_NUMBER, JOB(hang_seconds), "600", "[0, 1e9]",
     .help = "A worker is ended, to be replaced, when a forward or backward has taken this long, "
             "and five times as long as any before. `train` also replaces a process that is "
             "stopped for so long. 0 is never."},
    {"services", KEY_TREE, SETTING(services),
     .help = "A list of HOST:PORT, over which components are spread. By default `train` starts "
             "a service of its own."},
    {"service_device", KEY_CHOICE, JOB(service_uses_gpu), "cpu", .choices = CHOICES("cpu", "cuda"),
     .help = "Where the service that `train` starts takes its steps, as `serve --device`."},
    {"mirror", KEY_TEXT, JOB(mirror),
     .help = "A second folder, such as a mounted bucket, to which the service that `train` starts "
             "copies its commits. A run whose `out` is lost resumes from it."},
    {NULL},
};
