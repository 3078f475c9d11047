"""Where the names of Nemotron's tensors differ from Parakeet's."""

from elocute.speech.models.parakeet.tensors import PARAKEET, Family

_SUBSAMPLING_IN_TRANSFORMERS = {
    "first": "subsampling.conv_in",
    "depthwise.0": "subsampling.layers.0.depthwise_conv",
    "pointwise.0": "subsampling.layers.0.pointwise_conv",
    "depthwise.1": "subsampling.layers.1.depthwise_conv",
    "pointwise.1": "subsampling.layers.1.pointwise_conv",
    "output": "subsampling.linear",
}
_PROMPT = [
    ("prompt.hidden", "prompt_kernel.0", "prompt_projector.linear_1"),
    ("prompt.output", "prompt_kernel.2", "prompt_projector.linear_2"),
]
NEMOTRON = Family(
    encoder="nemotron",
    features="nemotron",
    heads=["prompted", *PARAKEET.heads],
    subsampling=[(*x[:2], _SUBSAMPLING_IN_TRANSFORMERS[x[0]]) for x in PARAKEET.subsampling],
    # A LayerNorm takes BatchNorm's place, and NeMo keeps the name.
    block=[(x[0].replace("batch_norm", "depthwise_norm"), *x[1:]) for x in PARAKEET.block],
    transducer=[*PARAKEET.transducer, *_PROMPT],
)
