"""A Nemotron recogniser, as a folder that `transformers` loads."""

from typing import Any

from elocute.speech.models.nemotron.hf_importer import HEADS
from elocute.speech.models.nemotron.tensors import NEMOTRON
from elocute.speech.models.parakeet.hf_exporter import (
    ParakeetExporter,
    processor_files,
    sizes_config,
)

_MODEL_TYPES = {head: model_type for model_type, head in HEADS.items()}
_CLASS_PREFIXES = {"transducer": "NemotronAsrStreaming", "prompted": "Nemotron3_5Asr"}


class NemotronExporter(ParakeetExporter):
    family = NEMOTRON._replace(heads=list(_MODEL_TYPES))

    def files(self, model: Any, head: Any) -> dict[str, Any]:
        encoder, prefix = model.encoder, _CLASS_PREFIXES[head.kind]
        names = {"model_type": _MODEL_TYPES[head.kind], "architectures": [f"{prefix}ForRNNT"]}
        config = sizes_config(model, head)
        usual = {"default_num_lookahead_tokens": encoder.lookahead}
        window = {"sliding_window": encoder.config.left_frames + 1}
        config["encoder_config"] |= window | usual
        options = {"supported_num_lookahead_tokens": encoder.lookaheads, **usual}
        if head.kind == "prompted":
            ours = model.head(head.kind)
            config |= {
                "num_prompts": head.slots,
                "prompt_intermediate_size": ours.prompt.hidden.out_features,
                "default_prompt_id": ours.prompts.auto,
            }
            options |= {"num_prompts": head.slots, "prompt_dictionary": ours.prompts.slots}
        classes = f"{prefix}Processor", "NemotronAsrStreamingFeatureExtractor"
        return processor_files(model, *classes, **options) | {"config": names | config}
