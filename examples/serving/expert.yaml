# ./run worker examples/serving/expert.yaml --serve
out: runs/expert
model: {task: "examples/serving/expert.py:expert", args: {width: 64}}
optimizer: {type: adamw, lr: 3.0e-3}
clip_norm: 1
