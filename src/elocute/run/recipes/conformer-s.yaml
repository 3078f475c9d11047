# The small encoder of Gulati et al. (2020), for a hundred hours of speech or more.
data:
  batch_seconds: 1600
tokenizer:
  vocab_size: 1024
model:
  encoder: {blocks: 16, width: 144, heads: 4, kernel_size: 32, subsampling_channels: 144}
  head:
    predictor: {width: 320}
    joiner: {width: 320}
    loss: {topology: one_per_frame}
  aux_heads:
    ctc: {weight: 0.3}
optim:
  lr: 2e-3
train:
  epochs: 100
  ema_decay: 0.999
