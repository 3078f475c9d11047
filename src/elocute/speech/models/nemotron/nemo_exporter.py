"""A Nemotron recogniser as NeMo holds it."""

from typing import Any

from elocute.speech.heads.graphs import refusal
from elocute.speech.models.nemotron.nemo_importer import PROMPTED_CLASS
from elocute.speech.models.nemotron.tensors import NEMOTRON
from elocute.speech.models.parakeet.nemo_exporter import NemoModel, nemo_config
from elocute.speech.models.parakeet.tensors import checked_head, their_tensors


def nemotron_in_nemo(model: Any, config: Any) -> NemoModel:
    head = checked_head(model, config, NEMOTRON, "NeMo")
    left, lookaheads = model.encoder.config.left_frames, model.encoder.lookaheads
    if any(left % (right + 1) for right in lookaheads):
        raise refusal("NeMo", "model.encoder.left_frames must be whole chunks at each latency")
    theirs = nemo_config(model, config, head)
    theirs["preprocessor"]["normalize"] = "NA"
    theirs["encoder"] |= {
        "causal_downsampling": True,
        "conv_norm_type": "layer_norm",
        "conv_context_size": "causal",
        "self_attention_model": "rel_pos",
        "att_context_style": "chunked_limited",
        "att_context_size": [[left, right] for right in lookaheads],
    }
    tensors = their_tensors(model, head.kind, NEMOTRON, "nemo")
    if head.kind != "prompted":
        return NemoModel(head.kind, theirs, tensors)
    if head.prompt_width not in (None, 2 * model.encoder.width):
        raise refusal("NeMo", "model.head.prompt_width must be twice the encoder's width")
    theirs["target"] = PROMPTED_CLASS
    theirs["model_defaults"] |= {
        "initialize_prompt_feature": True,
        "num_prompts": head.slots,
        "prompt_dictionary": head.prompts().slots,
    }
    # NeMo would give a CTC head the prompted frames, which ours has not been trained on.
    theirs.pop("aux_ctc", None)
    tensors = {name: x for name, x in tensors.items() if not name.startswith("ctc_decoder.")}
    return NemoModel(head.kind, theirs, tensors)
