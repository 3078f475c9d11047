# Classifies short clips, with a small Conformer or the encoder of model.init.
task: classify_audio
data:
  batch_size: 16
augment:
  frequency_width: 8
  time_masks: 2
  time_fraction: 0.1
model:
  encoder: {subsampling_channels: 32, blocks: 2, width: 96, heads: 4, expansion: 2, kernel_size: 9}
optim:
  lr: 0
  weight_decay: 0.1
train:
  epochs: 40
  log_every: 200
  eval_epochs: 5
