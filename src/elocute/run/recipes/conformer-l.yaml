# The large encoder of Gulati et al. (2020), for thousands of hours of speech.
extends: conformer-m
model:
  encoder: {blocks: 17, width: 512, heads: 8, subsampling_channels: 512}
optim:
  lr: 1e-3
