"""The sections that say what is learnt, and all of a task's sections together."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from elocute.config.data import AugmentConfig, DataConfig, FeaturesConfig, TokenizerConfig
from elocute.config.model import ModelConfig
from elocute.config.section import Amount, Location, OneOrMore, Positive, Section, Share, Size


class LossConfig(Section):
    mode: Literal["exact", "pruned"] = "exact"
    """`pruned` evaluates the joiner only in a band that a cheap joiner finds."""
    band: Annotated[Size, Field(ge=2)] = 5
    """Pruned mode: label positions per frame."""
    cheap_weight: Positive = 0.5
    """Pruned mode: weight of the cheap joiner's loss."""
    topology: Literal["standard", "one_per_frame"] = "standard"
    """`one_per_frame` lets each frame emit exactly one symbol, blank or label."""
    ctc_weight: Amount = 0.0
    """Weight of an auxiliary CTC loss on the encoder."""
    fastemit: Amount = 0.0
    """FastEmit's lambda."""
    delay_penalty: Amount = 0.0
    """Penalty for each frame that a label is delayed."""
    skip_tolerance: Share = 1e-4
    """Share of the alignments' probability that the backward pass may leave out."""
    memory_budget_mib: Amount = 64
    """Logits that the CPU may keep so as not to compute them twice."""


class DecodeConfig(Section):
    max_symbols_per_frame: Size = 1
    """Decoding moves on after this many tokens. sherpa-onnx allows one."""
    max_tokens: Size | None = None
    """Decoding ends after this many tokens of an utterance."""
    beam: Annotated[int, Field(ge=1, le=256)] = 1
    """Hypotheses kept by the search. 1 is greedy."""
    hot_words: Annotated[list[str], OneOrMore] = []
    """Words and phrases that a beam search favours."""
    hot_word_bonus: Amount = 2.0
    """Log-probability added for each of their tokens."""
    whole_seconds: Positive = 40
    """Longer audio is cut at its pauses, and decoded piece by piece."""
    piece_seconds: Annotated[Positive, Field(ge=1)] = 15
    """The longest such piece."""


class PretrainConfig(Section):
    masking: Literal["token", "word", "span"] = "word"
    """What is masked together. A span is one, two or three words, with odds of 6 : 3 : 2."""
    mask_share: Annotated[float, Field(gt=0, lt=1)] = 0.15
    """The share of a row's tokens that is predicted."""
    phrases: Location | None = None
    """Phrases and entities, one to a line, each of which counts as one word in plain text."""
    sentence_task: Literal["none", "next_sentence", "reorder"] = "next_sentence"
    """BERT's two-way task, or ERNIE's 33-way one."""


class ClassifyConfig(Section):
    model: Literal["words", "bert", "audio"] = "words"
    """Averaged word embeddings, a BERT, or a speech encoder. `model.init` implies its kind."""
    text_column: str | None = None
    """If null, one with a usual name, such as `text` or `sentence`."""
    label_column: str | None = None
    """If null, `label`, `class` or `category`."""
    labels: list[str] = []
    """The classes, in order. If empty, those in the training data, sorted."""
    embedding_width: Size = 16
    """`words`: width of the embedding and the hidden layer."""
    focal_gamma: Amount = 0.0
    """The focal loss's exponent. 0 is cross-entropy."""


class TaskConfig(Section):
    task: Literal["asr", "pretrain", "classify"] = "asr"
    """What is trained: a transducer recogniser, a masked language model, or a classifier."""
    data: DataConfig = DataConfig()
    features: FeaturesConfig = FeaturesConfig()
    augment: AugmentConfig = AugmentConfig()
    tokenizer: TokenizerConfig = TokenizerConfig()
    model: ModelConfig = ModelConfig()
    loss: LossConfig = LossConfig()
    decode: DecodeConfig = DecodeConfig()
    pretrain: PretrainConfig = PretrainConfig()
    classify: ClassifyConfig = ClassifyConfig()

    @property
    def kind(self) -> str:
        """`asr`, `pretrain`, or the classifier's model."""
        return self.classify.model if self.task == "classify" else self.task

    @model_validator(mode="after")
    def _decodes_as_it_trains(self) -> Self:
        if self.loss.topology == "one_per_frame" and self.decode.max_symbols_per_frame > 1:
            raise ValueError(
                "decode.max_symbols_per_frame must be 1 with loss.topology=one_per_frame"
            )
        if self.features.kind == "wav2vec2" and self.model.encoder.kind != "conformer":
            raise ValueError("wav2vec2 feeds only model.encoder.kind=conformer")
        return self
