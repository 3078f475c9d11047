"""A Nemotron model in Hugging Face's folder."""

from typing import Any

from elocute.importers.base import ModelPath
from elocute.importers.settings import Settings
from elocute.io.json_files import read_json_object
from elocute.runtime.errors import ElocuteError
from elocute.speech.models.nemotron.nemo_importer import prompt_settings
from elocute.speech.models.nemotron.tensors import NEMOTRON
from elocute.speech.models.parakeet.hf_importer import ParakeetImporter

HEADS = {"nemotron_asr_streaming": "transducer", "nemotron3_5_asr": "prompted"}
_OUTPUTS = {"transducer": 1025, "prompted": 13_088}


class NemotronImporter(ParakeetImporter):
    family = NEMOTRON
    heads = HEADS

    def usual_outputs(self, head: str) -> int:
        return _OUTPUTS[head]

    def settings(self, model: ModelPath, config: Settings) -> dict[str, Any]:
        path = model.path / "processor_config.json"
        processor = Settings(read_json_object(path, optional=True), str(path))
        encoder = config.section("encoder_config")
        usual = encoder.get("default_num_lookahead_tokens", int, 13)
        usual = processor.get("default_num_lookahead_tokens", int, usual)
        others = processor.get("supported_num_lookahead_tokens", list, [])
        settings = super().settings(model, config) | {
            "model.encoder.left_frames": encoder.get("sliding_window", int, 71) - 1,
            "model.encoder.lookaheads": [usual, *(x for x in others if x != usual)],
        }
        if HEADS[str(model.model_type)] != "prompted":
            return settings
        if "prompt_dictionary" not in processor:
            raise ElocuteError(
                f"{model.name} has no {path.name} with a prompt_dictionary; save its processor "
                "there too"
            )
        sizes = {
            "model.head.slots": config.get("num_prompts", int, 128),
            "model.head.prompt_width": config.get("prompt_intermediate_size", int, 2048),
        }
        return settings | prompt_settings(processor) | sizes
