# Three kinds of text on two ranks, each with an embedding and a head of its own around shared
# layers. C and Python share one more layer. docs/multitask.md explains the keys.
#   ./run train examples/multitask.yaml
out: runs/multitask
model: {type: gpt2, width: 96, heads: 4, context: 64}
components:
  shared: {layers: 2}
  code: {layers: 1}
tasks:
  prose:
    data: {text: docs/jobs.md}
    components: [prose_in, shared, prose_out]
  c:
    data: {text: services/worker/stage/stepper.c}
    components: [c_in, shared, code, c_out]
    rank: 1
    weight: 2
  python:
    data: {text: services/client/python/weighpoint/torch/_optimizer.py}
    components: [python_in, shared, code, python_out]
    rank: 1
    first_step: 50
steps: 300
micro_batch: 8
step_every: 1
optimizer: {type: adamw, lr: 2.0e-3}
lr_schedule: {type: constant, warmup_steps: 20}
clip_norm: 1
eval_every: 100
