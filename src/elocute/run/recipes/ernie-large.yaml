# As ernie-base, with twenty-four layers of width 1024.
extends: ernie-base
model:
  bert: {layers: 24, width: 1024, heads: 16}
