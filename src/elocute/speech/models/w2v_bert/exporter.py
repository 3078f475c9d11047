"""A w2v-BERT with a CTC head, for `transformers` and for sherpa-onnx."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK
from elocute.exporters.base import Exporter, ExportOptions, Findings
from elocute.exporters.hugging_face import write_model
from elocute.importers.convolutions import in_their_shape
from elocute.importers.source import Tensors
from elocute.speech.heads.graphs import SherpaModel, as_blank
from elocute.speech.models.w2v_bert.encoder import STACKED
from elocute.speech.models.w2v_bert.importer import ENCODER_KEYS, MODEL_TYPE, NAMES, PREFIX
from elocute.speech.models.wav2vec2.exporter import compare_with_transformers, expect_characters
from elocute.speech.models.wav2vec2.vocabulary import tokenizer_files
from elocute.task.graph import BATCH_AXIS, Function, Graph, sample_lengths

_PROCESSOR = "Wav2Vec2BertProcessor"


def _tensors(model: Any) -> Tensors:
    weights = model.state_dict()
    names = NAMES.exported(weights).items()
    tensors = {PREFIX + theirs: in_their_shape(ours, weights[ours]) for theirs, ours in names}
    return tensors | model.ctc.state_dict(prefix="lm_head.")


class W2vBertExporter(Exporter):
    def write(self, model: Any, config: Any, folder: Path, options: ExportOptions) -> Findings:
        expect_characters(model, config, "w2v-BERT")
        bins = model.frontend.bins
        theirs = {
            "model_type": MODEL_TYPE,
            "architectures": ["Wav2Vec2BertForCTC"],
            "vocab_size": len(model.tokenizer),
            "pad_token_id": BLANK,
            "feature_projection_input_dim": STACKED * bins,
            "mask_time_prob": 0.0,  # or it would want an embedding for hidden frames
            "layerdrop": 0.0,  # which would drop the adapter too
            **{name: getattr(config.model.encoder, key) for key, name in ENCODER_KEYS.items()},
        }
        features = {
            "feature_extractor_type": "SeamlessM4TFeatureExtractor",
            "processor_class": _PROCESSOR,
            "sampling_rate": model.sample_rate,
            "feature_size": bins,
            "num_mel_bins": bins,
        }
        files = tokenizer_files(model.tokenizer, _PROCESSOR)
        write_model(folder, _tensors(model), config=theirs, preprocessor_config=features, **files)
        return compare_with_transformers(model, config, folder)


def sherpa_model(model: Any, head: Any) -> SherpaModel | None:
    if head.kind != "ctc":
        return None

    def recognize(model: Any, stacked: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = model.ctc(model.encoder.encode_stacked(stacked, counts)).log_softmax(2)
        lengths = model.encoder.output_lengths(STACKED * counts)
        return as_blank(log_probs, model.tokenizer.special_ids()), lengths

    def sample(batch: int, length: int) -> tuple[Tensor, Tensor]:
        stacked = torch.randn(batch, 5 * length, STACKED * model.frontend.bins)
        return stacked, sample_lengths(batch, 5 * length)

    graph = Graph(
        "model",
        Function(model, recognize),
        {"input_features": {0: "batch", 1: "frames"}, "input_lengths": BATCH_AXIS},
        {"log_probs": {0: "batch", 1: "encoded"}, "log_probs_lengths": BATCH_AXIS},
        sample,
        metadata={
            "model_type": "w2v-bert-ctc",
            "version": 2,
            "vocab_size": len(model.tokenizer),
            "subsampling_factor": model.encoder.stride,
        },
    )
    return SherpaModel("from_w2v_bert_ctc", [graph], "seamless", options={})
