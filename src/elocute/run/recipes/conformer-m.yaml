# The medium encoder of Gulati et al. (2020), for hundreds of hours of speech.
extends: conformer-s
model:
  encoder: {width: 256, subsampling_channels: 256}
  head:
    predictor: {width: 640}
    joiner: {width: 640}
optim:
  lr: 1.5e-3
