task: asr
data:
  train:
  - {root}/data/train.jsonl
  valid:
  - {root}/data/valid.jsonl
  valid_share: 0.05
  weights: []
  root: null
  allow_commands: false
  open_first: 20000
  lowercase: false
  strip_punctuation: false
  batch_size: 4
  batch_seconds: 200.0
  valid_batch_size: null
  buckets: 6
  chunk_size: null
  min_seconds: 0.0
  max_seconds: 16.7
  max_length: 128
  shuffle: true
  workers: null
  cache: false
features:
  kind: mlperf
  sample_rate: 16000
  mel_bins: 8
  trim_silence: true
  on_cpu: false
  trainable: false
  window_ms: 20.0
  hop_ms: 10.0
  fft_size: 512
  preemphasis: 0.97
  dither: 1.0e-05
  normalize_peak: true
  spectrum: log_mel
augment:
  speeds:
  - 1.0
  stretch:
  - 0.85
  - 1.15
  frequency_masks: 2
  frequency_width: 2
  min_frequency_width: 0
  frequency_probability: 1.0
  time_masks: 10
  time_masks_per_frame: null
  time_share: 0.03
  time_width: null
  min_time_width: 0
  time_probability: 1.0
  noise: []
  noise_probability: 0.5
  noise_snr_db:
  - 5.0
  - 20.0
  reverb: []
  reverb_probability: 0.5
tokenizer:
  kind: unigram
  vocab_size: 1024
  path: null
  lowercase: true
  alphabet: null
  inherit: auto
model:
  init: {root}/sources/lstm
  dropout: 0.0
  encoder:
    kind: lstm
    normalize: utterance_bins
    subsampling_channels: 64
    blocks: 16
    width: 16
    heads: 4
    expansion: 4
    kernel_size: 31
    chunk_frames: null
    left_frames: 64
    dropout: null
    lstm:
      splice: 3
      splice_stride: 3
      layers:
      - 1
      - 1
      time_stack: 2
    tfasr:
      head_width: 36
      relative: true
      positions: concatenated
      vgg_channels: null
      subsampling_kernel: 3
      subsampling_stride: 2
      feed_forward_scale: 0.5
  predictor:
    kind: mlperf
    width: 8
    context: 2
    layers: 2
    dropout: 0.3
    history_dropout: 0.0
    embedding_width: null
    cell: lstm
    layer_norm: true
    projection_width: null
  joiner:
    width: 16
    activation: relu
    dropout: 0.3
  lstm_init:
    forget_bias: 1.0
    hidden_bias_scale: 0.0
    scale: 0.5
  bert:
    layers: 12
    width: 768
    heads: 12
    feed_forward_width: null
    embedding_width: null
    vocab_size: null
    max_positions: 512
    types: 2
    activation: gelu
    pre_norm: false
    embedding_norm: true
    epsilon: 1.0e-12
    sharing: repeat_layers
    shared_layers: 1
    tied: true
    init_deviation: 0.02
    init_local: false
    hidden_dropout: null
    attention_dropout: null
    token_head: true
    answer_head: false
    label_classes: 0
loss:
  mode: exact
  band: 5
  cheap_weight: 0.5
  topology: standard
  ctc_weight: 0.0
  fastemit: 0.0
  delay_penalty: 0.0
  skip_tolerance: 0.0001
  memory_budget_mib: 64.0
decode:
  max_symbols_per_frame: 30
  max_tokens: 300
  beam: 1
  hot_words: []
  hot_word_bonus: 2.0
  whole_seconds: 40.0
  piece_seconds: 15.0
pretrain:
  masking: word
  mask_share: 0.15
  phrases: null
  sentence_task: next_sentence
classify:
  model: words
  text_column: null
  label_column: null
  labels: []
  embedding_width: 16
  focal_gamma: 0.0
optim:
  name: lamb
  lr: 0.004
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-09
  weight_decay: 0.001
  decay_vectors: true
  lr_factors: []
  clip_norm: 1.0
  schedule: exponential
  warmup_steps: null
  warmup_epochs: 1
  warmup_share: 0.1
  min_lr: 1.0e-05
  max_lr: null
  hold_epochs: 40
  epoch_decay: 0.935
train:
  epochs: 100
  max_steps: 8
  max_epochs: null
  seed: 0
  device: cpu
  precision: auto
  deterministic: false
  micro_batches: 2
  log_every: 1
  eval_every: 4
  eval_epochs: 1
  summary_interval_steps: 0
  ema_decay: 0.999
  ema_decay_moving_vars: false
  ema_ramp: false
  first_step: null
  class_weights: null
  recompute: false
  offload: false
  continue_init: false
  init_from_checkpoint_rules: {}
  freeze: []
  metric: null
  target: null
  early_stop:
    window: 0
    tolerance: 0.0
    min_steps: 0
    metric: null
    job: trainer
  job_steps: 4
  job_epochs: null
  job_seconds: null
  max_skipped_steps: 20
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
  shard: 1
  tp: 1
  pp: 1
  timeout_seconds: 1800.0
  start_up_delay_steps: 200
  tpu: ''
  tpu_steps_per_loop: 1000
  tpu_device_order_mode: auto
reporting_job: trainer
tasks: {}
multitask:
  share: []
  schedule: constant
  alpha: 0.0
