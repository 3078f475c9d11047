task: classify
data:
  train:
  - {root}/data/sounds
  valid: []
  valid_share: 0.25
  weights: []
  root: null
  allow_commands: false
  open_first: 20000
  lowercase: false
  strip_punctuation: false
  batch_size: 4
  batch_seconds: 200.0
  valid_batch_size: null
  buckets: 8
  chunk_size: null
  min_seconds: 0.1
  max_seconds: 40.0
  max_length: 128
  shuffle: true
  workers: null
  cache: false
features:
  kind: kaldi
  sample_rate: 8000
  mel_bins: 16
  trim_silence: false
  on_cpu: false
  trainable: false
  window_ms: 25.0
  hop_ms: 10.0
  fft_size: null
  preemphasis: 0.97
  dither: 0.0
  normalize_peak: true
  spectrum: log_mel
augment:
  speeds:
  - 0.9
  - 1.0
  - 1.1
  stretch: null
  frequency_masks: 2
  frequency_width: 2
  min_frequency_width: 0
  frequency_probability: 1.0
  time_masks: 2
  time_masks_per_frame: null
  time_share: 0.1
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
  vocab_size: 512
  path: null
  lowercase: true
  alphabet: null
  inherit: auto
model:
  init: null
  dropout: 0.1
  encoder:
    kind: conformer
    normalize: global
    subsampling_channels: 4
    blocks: 1
    width: 8
    heads: 2
    expansion: 2
    kernel_size: 5
    chunk_frames: null
    left_frames: 64
    dropout: null
    lstm:
      splice: 3
      splice_stride: 3
      layers:
      - 2
      - 3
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
    kind: stateless
    width: 320
    context: 2
    layers: 1
    dropout: null
    history_dropout: 0.0
    embedding_width: null
    cell: lstm
    layer_norm: true
    projection_width: null
  joiner:
    width: 320
    activation: relu
    dropout: 0.0
  lstm_init:
    forget_bias: 1.0
    hidden_bias_scale: 0.0
    scale: 1.0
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
  max_symbols_per_frame: 1
  max_tokens: null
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
  model: audio
  text_column: null
  label_column: null
  labels: []
  embedding_width: 16
  focal_gamma: 0.0
optim:
  name: adamw
  lr: 0.002
  betas:
  - 0.9
  - 0.98
  eps: 1.0e-08
  weight_decay: 0.1
  decay_vectors: false
  lr_factors: []
  clip_norm: 5.0
  schedule: cosine
  warmup_steps: null
  warmup_epochs: null
  warmup_share: 0.1
  min_lr: 0.0
  max_lr: null
  hold_epochs: 0
  epoch_decay: 0.935
train:
  epochs: 40
  max_steps: 8
  max_epochs: null
  seed: 0
  device: cpu
  precision: auto
  deterministic: false
  micro_batches: 1
  log_every: 1
  eval_every: 4
  eval_epochs: 5
  summary_interval_steps: 0
  ema_decay: 0.0
  ema_decay_moving_vars: false
  ema_ramp: true
  first_step: null
  class_weights: null
  recompute: false
  offload: false
  continue_init: false
  init_from_checkpoint_rules: {}
  freeze:
  - encoder.subsampling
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
