task: classify_text
data:
  train:
  - {root}/data/pairs.csv
  valid: []
  valid_fraction: 0.2
  valid_max: 5000
  batch_size: 8
  valid_batch_size: null
  chunk_size: null
  shuffle: true
  max_length: 24
model:
  init: {root}/sources/xlm-roberta
  dropout: 0.3
  kind: bert
  bert:
    family: xlm-roberta
    layers: 1
    width: 8
    heads: 2
    feed_forward_width: 16
    embedding_width: null
    vocab_size: 32
    max_positions: 64
    types: 1
    activation: gelu
    pooler: tanh
    pre_norm: false
    embedding_norm: true
    epsilon: 1.0e-12
    sharing: repeat_layers
    shared_layers: 1
    tied: true
    init_deviation: 0.02
    init_local: false
    hidden_dropout: null
    attention_dropout: 0.0
    token_head: true
    answer_head: false
    label_classes: 0
tokenizer:
  vocab_size: 10000
  path: null
  lowercase: false
classify:
  label_column: null
  labels: []
  class_weights: null
  focal_gamma: 0.0
  text_column: null
  second_column: null
  label_columns: []
  problem: auto
optim:
  name: adamw
  lr: 0.01
  weight_decay: 0.01
  decay_vectors: false
  lr_factors:
  - - (.*\.)?words\.
    - 5.0
  clip_norm: 1.0
  schedule: linear
  warmup_steps: null
  warmup_epochs: null
  warmup_fraction: 0.1
  min_lr: 0.0
  max_lr: null
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-08
train:
  epochs: auto
  max_steps: 8
  max_epochs: null
  seed: 0
  device: cpu
  precision: fp32
  compile: false
  deterministic: false
  gradient_accumulation_steps: 1
  log_every: 1
  eval_every: 4
  summary_interval_steps: 0
  ema_decay: 0.0
  first_step: null
  activation_checkpointing: false
  offload: false
  continue_init: false
  init_from_checkpoint_rules: {}
  freeze: []
  lora:
    rank: 2
    scale: 2.0
    parts:
    - bert
    - token_head
    layers: .
  metric: null
  target: null
  job_steps: 4
  job_epochs: null
  job_seconds: null
  max_skipped_steps: 20
  data_wait_seconds: 120.0
checkpoint:
  every_steps: null
  every_epochs: null
  every_seconds: 600.0
  keep_last: 1
  keep_every_hours: null
  milestones: []
  keep_best: 1
  best_from_epoch: 1
parallel:
  strategy: auto
  num_gpus: null
  devices: []
  dp: null
  fsdp: 1
  tp: 1
  pp: 1
  silence_seconds: 30.0
  timeout_seconds: null
reporting_job: trainer
