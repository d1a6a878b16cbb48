# A GPT-2 of 11 million parameters in two stages. docs/jobs.md explains every key.
#   ./run train examples/gpt2.yaml data.text=YOUR_TEXT
out: runs/gpt2
model: {type: gpt2, layers: 6, width: 384, heads: 6, context: 256}
data: {text: corpus.txt}
steps: 1000
micro_batch: 4
step_every: 4
seed: 0
device: auto
precision: auto
pipeline: {stages: 2, schedule: async}
optimizer: {type: adamw, lr: 1.0e-3, betas: [0.9, 0.99], weight_decay: 0.01}
lr_schedule: {type: cosine, warmup_steps: 100}
commit_every: 100
