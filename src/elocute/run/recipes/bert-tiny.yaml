# Pretrains two BERT layers of width 128, for a few megabytes of text and a laptop's CPU.
task: pretrain
data:
  batch_size: 32
  max_length: 128
tokenizer:
  vocab_size: 8192
model:
  dropout: 0.1
  bert:
    layers: 2
    width: 128
    heads: 2
    init_local: true
    attention_dropout: 0
optim:
  lr: 3e-3
  weight_decay: 0.1
  clip_norm: 1
  schedule: linear
  warmup_fraction: 0.05
train:
  max_steps: 2000
  log_every: 100
  eval_every: 500
checkpoint:
  every_seconds: 60
