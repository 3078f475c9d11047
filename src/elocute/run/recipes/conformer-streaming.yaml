# conformer-tiny, decoding in chunks of 640 ms.
extends: conformer-tiny
model:
  encoder:
    chunk_frames: 16
    left_frames: 32
