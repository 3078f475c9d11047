speech_config: {sample_rate: 16000, frame_ms: 25, stride_ms: 10, num_feature_bins: 16,
  feature_type: log_mel_spectrogram, preemphasis: 0.97, normalize_signal: True,
  normalize_feature: True, normalize_per_feature: False}
decoder_config: {vocabulary: null, blank_at_zero: True}
model_config: {name: conformer, subsampling: {type: conv2d, filters: 4, kernel_size: 3, strides: 2},
  positional_encoding: sinusoid_concat, dmodel: 12, num_blocks: 1, head_size: 4, num_heads: 2,
  mha_type: relmha, kernel_size: 4, fc_factor: 0.5, dropout: 0.1, embed_dim: 8, embed_dropout: 0.1,
  num_rnns: 1, rnn_units: 8, rnn_type: lstm, layer_norm: True, joint_dim: 16}
learning_config:
  augmentations:
    after:
      time_masking: {num_masks: 2, mask_factor: 100, p_upperbound: 0.05}
      freq_masking: {num_masks: 1, mask_factor: 2}
  dataset_config: {train_paths: [data/train.tsv], eval_paths: [data/valid.tsv],
    tfrecords_dir: shards}
  optimizer_config: {warmup_steps: 100, beta1: 0.9, beta2: 0.98, epsilon: 1e-9}
  running_config: {batch_size: 2, accumulation_steps: 1, num_epochs: 1, outdir: runs/tfasr,
    log_interval_steps: 1, eval_interval_steps: 4, save_interval_steps: 4}
