"""The config of a `.nemo` file that holds a cache-aware streaming FastConformer."""

from typing import Any

from elocute.importers.settings import Settings
from elocute.runtime.errors import ElocuteError
from elocute.speech.models.nemotron.tensors import NEMOTRON
from elocute.speech.models.parakeet.nemo_importer import (
    CLASSES,
    Description,
    checked_class,
    encoder_sizes,
    feature_settings,
    head_settings,
)

PROMPTED_CLASS = "nemo.collections.asr.models.rnnt_bpe_models_prompt.EncDecRNNTBPEModelWithPrompt"


def describe_nemotron(config: Settings, name: str) -> Description:
    target = checked_class(config, name, *CLASSES.values(), PROMPTED_CLASS)
    head, defaults = head_settings(config)
    prompt = config.section("model_defaults")
    if target == PROMPTED_CLASS:
        defaults.pop("model.aux_heads.ctc.weight", None)  # its config may name one, but it has none
        if prompt.get("initialize_prompt_feature", bool, False):
            config.section("joint").expect("num_extra_outputs", 0, None)
            head |= {"model.head.kind": "prompted", **prompt_settings(prompt)}
    features = feature_settings(config.section("preprocessor"), "NA", "None", None)
    encoder = config.section("encoder")
    settings = features | encoder_sizes(encoder) | _context(encoder, name) | head
    return Description(NEMOTRON, settings, defaults)


def prompt_settings(config: Settings) -> dict[str, Any]:
    """transformers' processor has the same two keys."""
    dictionary = config.get("prompt_dictionary", dict)
    # YAML takes a bare `no`, which is Norwegian, for false.
    pairs = [["no" if name is False else name, slot] for name, slot in dictionary.items()]
    return {"model.head.slots": config.get("num_prompts", int, 128), "model.head.dictionary": pairs}


def _context(config: Settings, name: str) -> dict[str, Any]:
    history = config.get("conv_kernel_size", int, 31) - 1
    config.expect("causal_downsampling", True, absent=False)
    config.expect("conv_norm_type", "layer_norm", absent="batch_norm")
    config.expect("conv_context_size", "causal", [history, 0], absent=None)
    config.expect("self_attention_model", "rel_pos")
    sizes = config.get("att_context_size", list)
    pairs = sizes if all(isinstance(x, list) for x in sizes) else [sizes]
    are_counts = all(len(x) == 2 and all(isinstance(n, int) and n >= 0 for n in x) for x in pairs)
    if not (are_counts and len({left for left, _ in pairs}) == 1):
        raise ElocuteError(
            f"{name} has encoder.att_context_size: {sizes}, a variant that is not supported; it "
            "must be pairs of a left and a right context, all with one limit on the left"
        )
    lookaheads = list(dict.fromkeys(right for _, right in pairs))
    return {"model.encoder.left_frames": pairs[0][0], "model.encoder.lookaheads": lookaheads}
