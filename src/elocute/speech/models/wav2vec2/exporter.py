"""A wav2vec2 recogniser with a CTC head, as a folder that `transformers` loads."""

from pathlib import Path
from typing import Any

import torch

from elocute.data.tokenizers.base import BLANK, WORD_START
from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.exporters.base import Exporter, ExportOptions
from elocute.exporters.comparison import Findings
from elocute.exporters.hugging_face import quiet_transformers, write_model
from elocute.importers.source import Tensors
from elocute.runtime.errors import ElocuteError
from elocute.speech.models.wav2vec2.features import family_config
from elocute.speech.models.wav2vec2.importer import NAMES

_BLANK = "<pad>"


def _tensors(model: Any, model_type: str, has_mask: bool) -> Tensors:
    tensors = {}
    for name, tensor in model.state_dict().items():
        for theirs, ours in NAMES.items():
            if name.startswith(ours):
                prefix = "" if theirs == "lm_head." else f"{model_type}."
                tensors[prefix + theirs + name.removeprefix(ours)] = tensor
    mask = tensors.pop(f"{model_type}.masked_spec_embed")[0]
    return tensors | ({f"{model_type}.masked_spec_embed": mask} if has_mask else {})


def _tokenizer_files(tokenizer: Any) -> dict[str, Any]:
    pieces = [_BLANK, *tokenizer.pieces()[BLANK + 1 :]]
    space = WORD_START if "|" in pieces else "|"
    config = {
        "tokenizer_class": "Wav2Vec2CTCTokenizer",
        "processor_class": "Wav2Vec2Processor",
        "pad_token": _BLANK,
        "unk_token": pieces[tokenizer.unknown],
        "bos_token": "<s>" if "<s>" in pieces else None,
        "eos_token": "</s>" if "</s>" in pieces else None,
        "word_delimiter_token": space,
        "do_lower_case": False,
    }
    vocabulary = {piece.replace(WORD_START, space): id_ for id_, piece in enumerate(pieces)}
    return {"tokenizer_config": config, "vocab": vocabulary}


class Wav2Vec2Exporter(Exporter):
    def write(self, model: Any, config: Any, folder: Path, options: ExportOptions) -> Findings:
        head = model.head(config.decode.head)
        if head.kind != "ctc" or isinstance(model.tokenizer, WordPieces):
            raise ElocuteError(
                "the wav2vec2 of transformers has a CTC head that writes characters; train with "
                "model.head=ctc and tokenizer.kind=characters, or use --format onnx"
            )
        transformers = quiet_transformers()
        settings = model.frontend.settings
        theirs = family_config(settings | {"vocab_size": len(model.tokenizer)})
        theirs.pad_token_id = BLANK
        theirs.architectures = [type(theirs).__name__.replace("Config", "ForCTC")]
        has_mask = theirs.mask_time_prob > 0 or theirs.mask_feature_prob > 0
        features = {
            "feature_extractor_type": "Wav2Vec2FeatureExtractor",
            "sampling_rate": model.sample_rate,
            "do_normalize": settings.get("do_normalize", True),
            "return_attention_mask": theirs.feat_extract_norm == "layer",
        }
        write_model(
            folder,
            _tensors(model, theirs.model_type, has_mask),
            config=theirs.to_diff_dict(),
            preprocessor_config=features,
            **_tokenizer_files(model.tokenizer),
        )

        audio, lengths = model.frontend.sample_audio(1, 23)
        processor = transformers.AutoProcessor.from_pretrained(folder)
        inputs = processor(audio[0].numpy(), sampling_rate=model.sample_rate, return_tensors="pt")
        logits = transformers.AutoModelForCTC.from_pretrained(folder).eval()(**inputs).logits
        findings = Findings(facts={"task": config.task, "head": head.kind})
        pair = torch.log_softmax(logits, 2), head.log_probs(model(audio, lengths)[0])
        findings.compare("model.safetensors", "transformers", [pair], exact=True)
        return findings
