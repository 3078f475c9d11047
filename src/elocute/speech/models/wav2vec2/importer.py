"""A Hugging Face model of the wav2vec2 family: as a recogniser, or as another's front end."""

import json
import re

import torch

from elocute.importers.accounting import needless
from elocute.importers.base import Importer, ModelPath
from elocute.importers.folders import feature_settings
from elocute.importers.names import NameMap
from elocute.importers.source import Source, Tensors
from elocute.runtime.errors import ElocuteError
from elocute.speech.encoder import unfitted_statistics
from elocute.speech.models.wav2vec2.features import FAMILY, WAV2VEC2_FILE
from elocute.speech.models.wav2vec2.vocabulary import Vocabulary, ctc_head, read_vocabulary

# Transformers' names are without the model's type.
NAMES = NameMap(
    {
        "frontend.convolutions": "feature_extractor",
        "encoder.projection": "feature_projection",
        "encoder.transformer": "encoder",
        "encoder.mask.weight": "masked_spec_embed",
    }
)
_FRONT_END_NAMES = NameMap(
    {f"frontend.model.{x}": x for x in ("feature_extractor", "feature_projection", "encoder")}
)
# Weight normalisation, as older versions of torch named its two parts.
_RENAMED = {
    "weight_g": "parametrizations.weight.original0",
    "weight_v": "parametrizations.weight.original1",
}
# The heads for pretraining and for other tasks, and a CTC head that has no vocabulary.
_NEEDLESS = (
    r"^(quantizer|project_q|project_hid|final_proj|label_embs_concat|layer_weights|projector|"
    r"classifier|lm_head)\b"
)


class Wav2Vec2Importer(Importer):
    def recognizes(self, model: ModelPath) -> bool:
        return model.model_type in FAMILY

    def read(self, model: ModelPath) -> Source:
        settings = dict(model.config)
        if odd := [key for key in ("add_adapter", "conv_pos_batch_norm") if settings.get(key)]:
            raise ElocuteError(f"{model.name} has {odd[0]}, a variant that is not supported")
        preprocessor = feature_settings(model.path)
        settings["do_normalize"] = preprocessor.get("do_normalize", True)
        rate = preprocessor.get("sampling_rate", 16_000)
        vocabulary = read_vocabulary(model)
        tensors = model.read_tensors(*_adapter_files(model, vocabulary))
        origins = _origins(tensors, _FRONT_END_NAMES)
        front_end = Source(
            model.name,
            is_speech=True,
            settings={"features.kind": "wav2vec2", "features.sample_rate": rate},
            weights={ours: tensors[theirs] for ours, theirs in origins.items()},
            files={WAV2VEC2_FILE: json.dumps(settings).encode()},
            origins=origins,
            essential=r"frontend\.",
        )
        return _whole(model, tensors, vocabulary, front_end)


def _origins(tensors: Tensors, names: NameMap) -> dict[str, str]:
    stored = {}
    for theirs in tensors:
        name = re.sub(rf"^({'|'.join(FAMILY)})\.", "", theirs)
        stored[re.sub(r"weight_[gv]$", lambda match: _RENAMED[match[0]], name)] = theirs
    return {ours: stored[name] for ours, name in names.imported(stored).items()}


def _whole(model: ModelPath, tensors: Tensors, vocabulary: Vocabulary, front_end: Source) -> Source:
    origins = _origins(tensors, NAMES)
    weights = {ours: tensors[theirs] for ours, theirs in origins.items()}
    if "encoder.projection.projection.weight" not in weights:
        raise ElocuteError(f"{model.name} has no tensor for its feature projection; is it whole?")
    width, bins = weights["encoder.projection.projection.weight"].shape
    weights["encoder.mask.weight"] = weights.get("encoder.mask.weight", torch.zeros(width))[None]
    weights |= unfitted_statistics(bins)
    head = ctc_head(model, vocabulary, tensors)
    origins |= head.origins
    return Source(
        model.name,
        is_speech=True,
        settings={
            "features.kind": "wav2vec2-convolutions",
            "model.encoder.kind": "wav2vec2",
            "model.encoder.normalize": "none",
            "model.head.kind": "ctc",
            "features.sample_rate": front_end.settings["features.sample_rate"],
        },
        weights=weights | head.weights,
        files={**front_end.files, **head.files},
        origins=origins,
        skipped=needless(model.name, tensors, origins.values(), _NEEDLESS),
        recipe="finetune" if head.weights else None,
        essential=r"(frontend|encoder)\.",
        as_front_end=front_end,
    )


def _adapter_files(model: ModelPath, vocabulary: Vocabulary) -> list[str]:
    """MMS has one for each language. A tuned model's own weights hold that of its language."""
    language, own = vocabulary.language, vocabulary.config.get("target_lang")
    if not language:
        return []
    names = [f"adapter.{language}.{suffix}" for suffix in ("safetensors", "bin")]
    present = [name for name in names if name in model.files]
    if not present and language != own:
        raise ElocuteError(
            f"{model.name} has no {names[0]}, and its own weights are for {own!r}; copy that file "
            "there, or choose another language"
        )
    return present[:1]
