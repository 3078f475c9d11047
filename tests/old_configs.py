"""The replaced programs' own configs, at full size, and scaled down for AN4."""

import json

import yaml

from elocute.config.trees import merge
from elocute.data.corpus.corpus import Corpus

MLPERF = """\
tokenizer:
  sentpiece_model: null
  labels: [" ", a, b, c, d, e, f, g, h, i, j, k, l, m, "n",
           o, p, q, r, s, t, u, v, w, x, "y", z, "'"]
input_val:
  audio_dataset: &val_dataset
    sample_rate: 16000
    trim_silence: true
    normalize_transcripts: true
  filterbank_features: &val_features
    normalize: per_feature
    sample_rate: 16000
    window_size: 0.02
    window_stride: 0.01
    window: hann
    n_fft: 512
    n_filt: 80
    dither: 0.00001
  frame_splicing: &val_splicing
    frame_stacking: 3
    frame_subsampling: 3
input_train:
  audio_dataset:
    <<: *val_dataset
    max_duration: 16.7
    speed_perturbation: {min_rate: 0.85, max_rate: 1.15, p: 1.0}
  filterbank_features: *val_features
  frame_splicing: *val_splicing
  spec_augment: {freq_masks: 2, min_freq: 0, max_freq: 20, time_masks: 10, min_time: 0,
                 max_time: 0.03}
rnnt:
  in_feats: 240
  enc_n_hid: 1024
  enc_pre_rnn_layers: 2
  enc_post_rnn_layers: 3
  enc_stack_time_factor: 2
  enc_dropout: 0.1
  pred_n_hid: 512
  pred_rnn_layers: 2
  pred_dropout: 0.3
  joint_n_hid: 512
  joint_dropout: 0.3
  forget_gate_bias: 1.0
"""
SMALL_MLPERF = {
    "input_train": {"spec_augment": {"max_freq": 10, "time_masks": 4}},
    "rnnt": {
        "enc_n_hid": 160,
        "enc_pre_rnn_layers": 1,
        "enc_post_rnn_layers": 1,
        "pred_n_hid": 32,
        "pred_rnn_layers": 1,
        "joint_n_hid": 128,
        "joint_dropout": 0.1,
    },
}
SMALL_MLPERF_FLAGS = (
    "--batch_size 16 --grad_accumulation_steps 1 --val_batch_size 32 --epochs 60 --lr 0.01 "
    "--warmup_epochs 2 --hold_epochs 33 --lr_exp_gamma 0.88 --ema 0.99 --val_frequency 10 "
    "--weights_init_scale 1 --log_frequency 100 --seed 1"
).split()

TFASR = """\
speech_config:
  sample_rate: 16000
  frame_ms: 25
  stride_ms: 10
  num_feature_bins: 80
  feature_type: log_mel_spectrogram
  preemphasis: 0.97
  normalize_signal: True
  normalize_feature: True
  normalize_per_feature: False
decoder_config: {vocabulary: null, target_vocab_size: 1024, blank_at_zero: True, beam_width: 5}
model_config:
  name: conformer
  subsampling: {type: conv2d, filters: 144, kernel_size: 3, strides: 2}
  positional_encoding: sinusoid_concat
  dmodel: 144
  num_blocks: 16
  head_size: 36
  num_heads: 4
  mha_type: relmha
  kernel_size: 32
  fc_factor: 0.5
  dropout: 0.1
  embed_dim: 320
  embed_dropout: 0.1
  num_rnns: 1
  rnn_units: 320
  rnn_type: lstm
  layer_norm: True
  joint_dim: 320
learning_config:
  augmentations:
    after:
      time_masking: {num_masks: 10, mask_factor: 100, p_upperbound: 0.05}
      freq_masking: {num_masks: 1, mask_factor: 27}
  dataset_config:
    train_paths: [train.tsv]
    eval_paths: [valid.tsv]
    test_paths: null
    tfrecords_dir: shards
  optimizer_config: {warmup_steps: 10000, beta1: 0.9, beta2: 0.98, epsilon: 1e-9}
  running_config:
    batch_size: 2
    accumulation_steps: 1
    num_epochs: 20
    outdir: run
    log_interval_steps: 300
    eval_interval_steps: 500
    save_interval_steps: 1000
"""
SMALL_TFASR = {
    "model_config": {
        "subsampling": {"filters": 16},
        "dmodel": 64,
        "num_blocks": 2,
        "head_size": 16,
        "kernel_size": 16,
        "embed_dim": 16,
        "rnn_units": 32,
        "joint_dim": 96,
    },
    "learning_config": {
        "augmentations": {
            "after": {"time_masking": {"num_masks": 2}, "freq_masking": {"mask_factor": 15}}
        },
        "optimizer_config": {"warmup_steps": 800},
        "running_config": {"batch_size": 8, "num_epochs": 30, "log_interval_steps": 100},
    },
}


def write_config(path, text, *changes):
    if changes:
        tree = yaml.safe_load(text.replace("1e-9", "1.0e-9"))
        for change in changes:
            tree = merge(tree, change)
        text = yaml.safe_dump(tree)
    path.write_text(text)
    return path


def write_old_manifests(manifest, folder, valid_fraction=0.05):
    """train and valid, each as MLPerf's .json and TensorFlowASR's .tsv."""
    for name, corpus in zip(
        ("train", "valid"), Corpus([manifest]).split(valid_fraction), strict=True
    ):
        rows = [(x.audio, s, x.text) for x, s in zip(corpus, corpus.seconds.tolist(), strict=True)]
        items = [
            {"files": [{"fname": path, "speed": 1}], "original_duration": s, "transcript": text}
            for path, s, text in rows
        ]
        (folder / f"{name}.json").write_text(json.dumps(items, indent=2))
        lines = ["PATH\tDURATION\tTRANSCRIPT", *(f"{p}\t{s:.2f}\t{text}" for p, s, text in rows)]
        (folder / f"{name}.tsv").write_text("\n".join(lines) + "\n")
