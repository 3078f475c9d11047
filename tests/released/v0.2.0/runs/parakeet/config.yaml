task: asr
data:
  train:
  - {root}/data/train.jsonl
  valid:
  - {root}/data/valid.jsonl
  valid_fraction: 0.1
  valid_max: 5000
  batch_size: 4
  valid_batch_size: null
  chunk_size: null
  shuffle: true
  weights: []
  root: null
  columns:
    audio: []
    text: []
    speaker: []
    start: []
    end: []
    duration: []
    channel: []
    ignore: []
  time_unit: auto
  suffix: null
  tiers: []
  allow_commands: false
  skip_broken: false
  open_first: 20000
  lowercase: false
  strip_punctuation: false
  language: null
  drop_tags: true
  text_rules: 2
  batch_seconds: 24.0
  buckets: 8
  in_order: auto
  window_gb: 2.0
  min_seconds: 0.1
  max_seconds: 40.0
  workers: null
  cache: false
model:
  init: {root}/sources/parakeet/model.nemo
  dropout: 0.0
  encoder:
    kind: fastconformer
    normalize: none
    subsampling_channels: 4
    blocks: 1
    width: 16
    heads: 2
    expansion: 2.0
    kernel_size: 5
    biases: true
    scale_input: false
    local_frames: null
    batch_statistics: false
  head:
    kind: tdt
    weight: 1.0
    predictor:
      kind: lstm
      width: 8
      layers: 1
      init:
        forget_bias: 1.0
        hidden_bias_scale: 0.0
        scale: 1.0
    joiner:
      width: 8
      activation: relu
      dropout: 0.2
    loss:
      fastemit: 0.0
      delay_penalty: 0.0
      skip_tolerance: 0.0001
      skip_forward: null
      sigma: 0.02
    max_symbols_per_frame: 10
    durations:
    - 0
    - 1
    - 2
    - 3
    - 4
  aux_heads:
    ctc:
      kind: ctc
      weight: 1.0
features:
  kind: nemo
  sample_rate: 16000
  trim_silence: false
  mel_bins: 16
  on_cpu: false
  window_ms: 25.0
  hop_ms: 10.0
  fft_size: 512
  preemphasis: 0.97
augment:
  speeds:
  - 0.9
  - 1.0
  - 1.1
  stretch: null
  frequency_masks: 2
  frequency_width: 20
  min_frequency_width: 0
  frequency_probability: 1.0
  time_masks: 4
  time_masks_per_frame: null
  time_fraction: 0.05
  time_width: null
  min_time_width: 0
  time_probability: 1.0
  noise: []
  reverb: []
finetune: true
tokenizer:
  kind: bpe
  vocab_size: 256
  path: null
  alphabet: null
  inherit: extend
decode:
  head: null
  max_tokens: null
  beam: 1
  hot_words: []
  whole_seconds: 40.0
  segment_seconds: 15.0
  vad: true
  language: null
  translate: false
  prompt: null
  guards: true
optim:
  name: adamw
  lr: 0.001
  weight_decay: 0.01
  decay_vectors: false
  lr_factors: []
  clip_norm: 1.0
  schedule: linear
  warmup_steps: null
  warmup_epochs: null
  warmup_fraction: 0.1
  min_lr: 0.0
  max_lr: null
  betas:
  - 0.9
  - 0.98
  eps: 1.0e-08
train:
  max_steps: 8
  max_epochs: null
  seed: 0
  device: cpu
  precision: fp32
  compile: false
  deterministic: false
  gradient_accumulation_steps: auto
  log_every: 1
  eval_every: 4
  eval_epochs: 4
  summary_interval_steps: 0
  ema_decay: 0.0
  first_step: null
  activation_checkpointing: false
  offload: false
  continue_init: false
  init_from_checkpoint_rules: {}
  freeze: []
  lora:
    rank: 0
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
  every_seconds: 300.0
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
