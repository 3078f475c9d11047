# Tags words, as with named entities, by fine-tuning the BERT of model.init.
task: tag_text
data:
  batch_size: 16
  max_length: 256
tokenizer:
  vocab_size: 8192
  lowercase: false
model:
  dropout: 0.1
  bert: {layers: 2, width: 128, heads: 2, init_local: true}  # without model.init
optim:
  lr: 0
  betas: [0.9, 0.999]
  clip_norm: 1
  schedule: linear
train:
  epochs: 3
  log_every: 50
