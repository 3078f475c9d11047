# Release 0.1.0's config keys with their defaults, and its recipes. Never edit this file: those keys
# stay accepted, and that release's runs resume under these values.
defaults:
  task: asr
  data: {train: [], valid: [], valid_share: 0.05, weights: [], root: null, allow_commands: false,
    open_first: 20000, lowercase: false, strip_punctuation: false, batch_size: null, batch_seconds: 200.0,
    valid_batch_size: null, buckets: 8, chunk_size: null, min_seconds: 0.1, max_seconds: 40.0, max_length: 128,
    shuffle: true, workers: null, cache: false}
  features: {kind: kaldi, sample_rate: 16000, mel_bins: 80, trim_silence: false, on_cpu: false, trainable: false,
    window_ms: 25.0, hop_ms: 10.0, fft_size: null, preemphasis: 0.97, dither: 0.0, normalize_peak: true,
    spectrum: log_mel}
  augment: {speeds: [0.9, 1.0, 1.1], stretch: null, frequency_masks: 2, frequency_width: 27, min_frequency_width: 0,
    frequency_probability: 1.0, time_masks: 10, time_masks_per_frame: null, time_share: 0.05, time_width: null,
    min_time_width: 0, time_probability: 1.0, noise: [], noise_probability: 0.5, noise_snr_db: [
      5.0, 20.0], reverb: [], reverb_probability: 0.5}
  tokenizer: {kind: unigram, vocab_size: 512, path: null, lowercase: true, alphabet: null, inherit: auto}
  model: {init: null, dropout: 0.1, encoder: {kind: conformer, normalize: global, subsampling_channels: 64,
      blocks: 16, width: 144, heads: 4, expansion: 4, kernel_size: 31, chunk_frames: null, left_frames: 64,
      dropout: null, lstm: {splice: 3, splice_stride: 3, layers: [2, 3], time_stack: 2}, tfasr: {
        head_width: 36, relative: true, positions: concatenated, vgg_channels: null, subsampling_kernel: 3,
        subsampling_stride: 2, feed_forward_scale: 0.5}}, predictor: {kind: stateless, width: 320,
      context: 2, layers: 1, dropout: null, history_dropout: 0.0, embedding_width: null, cell: lstm,
      layer_norm: true, projection_width: null}, joiner: {width: 320, activation: relu, dropout: 0.0},
    lstm_init: {forget_bias: 1.0, hidden_bias_scale: 0.0, scale: 1.0}, bert: {layers: 12, width: 768,
      heads: 12, feed_forward_width: null, embedding_width: null, vocab_size: null, max_positions: 512,
      types: 2, activation: gelu, pre_norm: false, embedding_norm: true, epsilon: 1.0e-12, sharing: repeat_layers,
      shared_layers: 1, tied: true, init_deviation: 0.02, init_local: false, hidden_dropout: null,
      attention_dropout: null, token_head: true, answer_head: false, label_classes: 0}}
  loss: {mode: exact, band: 5, cheap_weight: 0.5, topology: standard, ctc_weight: 0.0, fastemit: 0.0,
    delay_penalty: 0.0, skip_tolerance: 0.0001, memory_budget_mib: 64.0}
  decode: {max_symbols_per_frame: 1, max_tokens: null, beam: 1, hot_words: [], hot_word_bonus: 2.0,
    whole_seconds: 40.0, piece_seconds: 15.0}
  pretrain: {masking: word, mask_share: 0.15, phrases: null, sentence_task: next_sentence}
  classify: {model: words, text_column: null, label_column: null, labels: [], embedding_width: 16,
    focal_gamma: 0.0}
  optim: {name: adamw, lr: 0.001, betas: [0.9, 0.98], eps: 1.0e-08, weight_decay: 0.01, decay_vectors: false,
    lr_factors: [], clip_norm: 5.0, schedule: cosine, warmup_steps: null, warmup_epochs: null, warmup_share: 0.1,
    min_lr: 0.0, max_lr: null, hold_epochs: 0, epoch_decay: 0.935}
  train: {epochs: 30, max_steps: null, max_epochs: null, seed: 0, device: auto, precision: auto,
    deterministic: false, micro_batches: 1, log_every: 50, eval_every: null, eval_epochs: 1, summary_interval_steps: 0,
    ema_decay: 0.0, ema_decay_moving_vars: false, ema_ramp: true, first_step: null, class_weights: null,
    recompute: false, offload: false, continue_init: false, init_from_checkpoint_rules: {}, freeze: [],
    metric: null, target: null, early_stop: {window: 0, tolerance: 0.0, min_steps: 0, metric: null,
      job: trainer}, job_steps: null, job_epochs: null, job_seconds: null, max_skipped_steps: 20}
  checkpoint: {every_steps: null, every_epochs: null, every_seconds: 600.0, keep_last: 3, keep_every_hours: null,
    milestones: [], keep_best: 1, best_from_epoch: 1}
  parallel: {strategy: auto, num_gpus: null, devices: [], dp: null, shard: 1, tp: 1, pp: 1, timeout_seconds: 1800.0,
    start_up_delay_steps: 200, tpu: '', tpu_steps_per_loop: 1000, tpu_device_order_mode: auto}
  reporting_job: trainer
  multitask: {share: [], schedule: constant, alpha: 0.0}
recipes:
  audio-classifier:
    task: classify
    classify: {model: audio}
    data: {batch_size: 16}
    augment: {frequency_width: 8, time_masks: 2, time_share: 0.1}
    model: {encoder: {subsampling_channels: 32, blocks: 2, width: 96, heads: 4, expansion: 2, kernel_size: 9}}
    optim: {lr: 0, weight_decay: 0.1}
    train: {epochs: 40, log_every: 200, eval_epochs: 5}
  bert-tiny:
    task: pretrain
    data: {batch_size: 32, max_length: 128}
    tokenizer: {vocab_size: 8192}
    model: {dropout: 0.1, bert: {layers: 2, width: 128, heads: 2, init_local: true, attention_dropout: 0}}
    optim: {lr: 0.003, weight_decay: 0.1, clip_norm: 1, schedule: linear, warmup_share: 0.05}
    train: {max_steps: 2000, log_every: 100, eval_every: 500}
    checkpoint: {every_seconds: 60}
  conformer-l:
    data: {batch_seconds: 1600}
    tokenizer: {vocab_size: 1024}
    model: {encoder: {blocks: 17, width: 512, heads: 8, kernel_size: 32, subsampling_channels: 512},
      predictor: {width: 640}, joiner: {width: 640}}
    loss: {topology: one_per_frame, ctc_weight: 0.3}
    optim: {lr: 0.001}
    train: {epochs: 100, micro_batches: auto, ema_decay: 0.999}
  conformer-m:
    data: {batch_seconds: 1600}
    tokenizer: {vocab_size: 1024}
    model: {encoder: {blocks: 16, width: 256, heads: 4, kernel_size: 32, subsampling_channels: 256},
      predictor: {width: 640}, joiner: {width: 640}}
    loss: {topology: one_per_frame, ctc_weight: 0.3}
    optim: {lr: 0.0015}
    train: {epochs: 100, micro_batches: auto, ema_decay: 0.999}
  conformer-s:
    data: {batch_seconds: 1600}
    tokenizer: {vocab_size: 1024}
    model: {encoder: {blocks: 16, width: 144, heads: 4, kernel_size: 32, subsampling_channels: 144},
      predictor: {width: 320}, joiner: {width: 320}}
    loss: {topology: one_per_frame, ctc_weight: 0.3}
    optim: {lr: 0.002}
    train: {epochs: 100, micro_batches: auto, ema_decay: 0.999}
  conformer-streaming:
    data: {batch_size: 8, buckets: 16, cache: true}
    augment: {frequency_masks: 2, frequency_width: 8, time_masks: 6, time_share: 0.05}
    tokenizer: {kind: bpe, vocab_size: 256}
    model: {dropout: 0.1, encoder: {subsampling_channels: 16, blocks: 3, width: 96, heads: 4, expansion: 2,
        kernel_size: 9, chunk_frames: 16, left_frames: 32}, predictor: {width: 64, context: 1, history_dropout: 0.3},
      joiner: {width: 96}}
    loss: {topology: one_per_frame, ctc_weight: 1.0}
    decode: {piece_seconds: 8}
    optim: {lr: 0.002, weight_decay: 0.2}
    train: {epochs: 50, log_every: 100, eval_every: 500, ema_decay: 0.998}
    checkpoint: {every_seconds: 60}
  conformer-tiny:
    data: {batch_size: 8, buckets: 16, cache: true}
    augment: {frequency_masks: 2, frequency_width: 8, time_masks: 6, time_share: 0.05}
    tokenizer: {kind: bpe, vocab_size: 256}
    model: {dropout: 0.1, encoder: {subsampling_channels: 16, blocks: 3, width: 96, heads: 4, expansion: 2,
        kernel_size: 9}, predictor: {width: 64, context: 1, history_dropout: 0.3}, joiner: {width: 96}}
    loss: {topology: one_per_frame, ctc_weight: 1.0}
    decode: {piece_seconds: 8}
    optim: {lr: 0.002, weight_decay: 0.2}
    train: {epochs: 50, log_every: 100, eval_every: 500, ema_decay: 0.998}
    checkpoint: {every_seconds: 60}
  ernie-base:
    task: pretrain
    data: {batch_size: 256, max_length: 512, valid_share: 0.001}
    tokenizer: {vocab_size: 30000}
    model: {dropout: 0.1, bert: {layers: 12, width: 768, heads: 12, types: 4}}
    pretrain: {masking: span, sentence_task: reorder}
    optim: {lr: 0.0001, betas: [0.9, 0.999], clip_norm: 1, schedule: linear, warmup_share: 0.01}
    train: {max_steps: 1000000, micro_batches: auto, eval_every: 5000}
  ernie-large:
    task: pretrain
    data: {batch_size: 256, max_length: 512, valid_share: 0.001}
    tokenizer: {vocab_size: 30000}
    model: {dropout: 0.1, bert: {layers: 24, width: 1024, heads: 16, types: 4}}
    pretrain: {masking: span, sentence_task: reorder}
    optim: {lr: 0.0001, betas: [0.9, 0.999], clip_norm: 1, schedule: linear, warmup_share: 0.01}
    train: {max_steps: 1000000, micro_batches: auto, eval_every: 5000}
  rnnt-mlperf:
    data: {batch_size: 1024, buckets: 6, min_seconds: 0, max_seconds: 16.7}
    features: {kind: mlperf, window_ms: 20, fft_size: 512, dither: 1.0e-05, trim_silence: true}
    augment: {speeds: [1.0], stretch: [0.85, 1.15], frequency_masks: 2, frequency_width: 20, time_masks: 10,
      time_share: 0.03}
    tokenizer: {vocab_size: 1024}
    model: {dropout: 0.1, encoder: {kind: lstm, normalize: utterance_bins, width: 1024}, predictor: {
        kind: mlperf, width: 512, layers: 2, dropout: 0.3}, joiner: {width: 512, dropout: 0.3}, lstm_init: {
        scale: 0.5}}
    decode: {max_symbols_per_frame: 30, max_tokens: 300}
    optim: {name: lamb, lr: 0.004, betas: [0.9, 0.999], eps: 1.0e-09, weight_decay: 0.001, decay_vectors: true,
      clip_norm: 1, schedule: exponential, warmup_epochs: 6, hold_epochs: 40, min_lr: 1.0e-05}
    train: {epochs: 100, micro_batches: auto, log_every: 25, ema_decay: 0.999, ema_ramp: false}
    checkpoint: {keep_last: 2}
  text-classifier:
    task: classify
    data: {batch_size: 32}
    tokenizer: {vocab_size: 10000}
    model: {dropout: 0.3}
    optim: {lr: 0, lr_factors: [['(bert\.embeddings\.)?words', 5]], betas: [0.9, 0.999], clip_norm: 1,
      schedule: linear}
    train: {epochs: auto, log_every: 100, eval_every: 200}
