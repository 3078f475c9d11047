task: asr
data:
  valid_fraction: 0.05
  valid_max: 5000
  batch_size: 4
  valid_batch_size: null
  chunk_size: null
  shuffle: true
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
  skip_broken: false
  open_first: 20000
  lowercase: false
  strip_punctuation: false
  language: null
  drop_tags: true
  text_rules: 2
  batch_seconds: 200.0
  buckets: 16
  in_order: auto
  window_gb: 2.0
  min_seconds: 0.1
  max_seconds: 40.0
  workers: null
  cache: true
model:
  dropout: 0.1
  encoder:
    kind: conformer
    normalize: global
    dropout: null
    subsampling_channels: 4
    blocks: 1
    width: 16
    heads: 2
    expansion: 2
    kernel_size: 5
    chunk_frames: null
    left_frames: 64
  head:
    kind: ctc
    weight: 1.0
features:
  kind: kaldi
  sample_rate: 16000
  trim_silence: false
  mel_bins: 16
  on_cpu: false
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
  time_masks: 6
  time_masks_per_frame: null
  time_fraction: 0.05
  time_width: null
  min_time_width: 0
  time_probability: 1.0
  noise_probability: 0.5
  noise_snr_db:
  - 5.0
  - 20.0
  reverb_probability: 0.5
tokenizer:
  kind: bpe
  vocab_size: 256
  alphabet: null
  inherit: auto
decode:
  head: null
  max_tokens: null
  beam: 1
  hot_words: []
  hot_word_bonus: 2.0
  whole_seconds: 40.0
  segment_seconds: 8.0
  vad: true
  language: null
  translate: false
  prompt: null
  guards: true
