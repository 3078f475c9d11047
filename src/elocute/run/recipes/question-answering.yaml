# Finds the answers to questions in passages, by fine-tuning the BERT of model.init.
task: answer
data:
  batch_size: 16
  max_length: 384
tokenizer:
  vocab_size: 8192
  lowercase: true
model:
  dropout: 0.1
  bert: {layers: 2, width: 128, heads: 2, init_local: true}  # without model.init
optim:
  lr: 0
  betas: [0.9, 0.999]
  clip_norm: 1
  schedule: linear
train:
  epochs: 2
  log_every: 50
