# Classifies texts, with averaged word embeddings or the BERT of model.init.
task: classify_text
data:
  batch_size: 32
tokenizer:
  vocab_size: 10000
model:
  dropout: 0.3
optim:
  lr: 0
  lr_factors: [['(.*\.)?words\.', 5]]  # each word is seen only now and then
  betas: [0.9, 0.999]
  clip_norm: 1
  schedule: linear
train:
  epochs: auto
  log_every: 100
  eval_every: 200
