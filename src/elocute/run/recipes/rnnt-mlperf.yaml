# The MLPerf Training RNN-T: 49 million parameters, for LibriSpeech's 960 hours.
data:
  batch_size: 1024
  buckets: 6
  min_seconds: 0
  max_seconds: 16.7
features:
  kind: mlperf
  window_ms: 20
  fft_size: 512
  dither: 1e-5
  trim_silence: true
augment:
  speeds: [1.0]
  stretch: [0.85, 1.15]
  frequency_masks: 2
  frequency_width: 20
  time_masks: 10
  time_fraction: 0.03
tokenizer:
  vocab_size: 1024
model:
  dropout: 0.1
  encoder:
    kind: lstm
    normalize: utterance_bins
    width: 1024
    init: {scale: 0.5}
  head:
    predictor:
      kind: mlperf
      width: 512
      layers: 2
      dropout: 0.3
      init: {scale: 0.5}
    joiner: {width: 512, dropout: 0.3}
    max_symbols_per_frame: 30
decode:
  max_tokens: 300
optim:
  name: lamb
  lr: 4e-3
  betas: [0.9, 0.999]
  eps: 1e-9
  weight_decay: 1e-3
  decay_vectors: true
  clip_norm: 1
  schedule: exponential
  warmup_epochs: 6
  hold_epochs: 40
  min_lr: 1e-5
train:
  epochs: 100
  log_every: 25
  ema_decay: 0.999
  ema_ramp: false
checkpoint:
  keep_last: 2
