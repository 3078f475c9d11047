# Pretrains twelve layers of width 768, with ERNIE's span masking and sentence reordering.
task: pretrain
data:
  batch_size: 256
  max_length: 512
  valid_fraction: 0.001
tokenizer:
  vocab_size: 30000
model:
  dropout: 0.1
  bert: {layers: 12, width: 768, heads: 12, types: 4}
pretrain:
  masking: span
  sentence_task: reorder
optim:
  lr: 1e-4
  betas: [0.9, 0.999]
  clip_norm: 1
  schedule: linear
  warmup_fraction: 0.01
train:
  max_steps: 1000000
  eval_every: 5000
