"""A Hugging Face wav2vec2 model, as the front end of a recogniser or a classifier."""

import json
import re

from elocute.files import read_json_object
from elocute.importers.base import Importer, ModelPath
from elocute.importers.hub import read_tensors
from elocute.importers.source import Source
from elocute.speech.features.wav2vec2 import WAV2VEC2_FILE

# Weight normalisation, as older versions of torch named its two parts.
_RENAMED = {
    "weight_g": "parametrizations.weight.original0",
    "weight_v": "parametrizations.weight.original1",
}
_ENCODER_PARTS = ("feature_extractor.", "feature_projection.", "encoder.")


class Wav2Vec2Importer(Importer):
    def recognizes(self, model: ModelPath) -> bool:
        return model.model_type == "wav2vec2"

    def read(self, model: ModelPath) -> Source:
        preprocessor = read_json_object(model.path / "preprocessor_config.json", optional=True)
        settings = read_json_object(model.path / "config.json")
        settings["do_normalize"] = preprocessor.get("do_normalize", True)
        tensors = read_tensors(model.path)
        origins = {}
        for theirs in tensors:
            name = theirs.removeprefix("wav2vec2.")
            name = re.sub(r"weight_[gv]$", lambda match: _RENAMED[match[0]], name)
            if name.startswith(_ENCODER_PARTS):
                origins[f"frontend.model.{name}"] = theirs
        return Source(
            model.name,
            is_speech=True,
            settings={"features.kind": "wav2vec2", "features.sample_rate": 16_000},
            weights={ours: tensors[theirs] for ours, theirs in origins.items()},
            files={WAV2VEC2_FILE: json.dumps(settings).encode()},
            origins=origins,
            essential=r"frontend\.",
        )
