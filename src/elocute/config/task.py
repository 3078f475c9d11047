"""The sections that say what is learnt, and all of a task's sections together."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from elocute.config.data import AugmentConfig, DataConfig, FeaturesConfig, TokenizerConfig
from elocute.config.model import ModelConfig
from elocute.config.section import Amount, OneOrMore, Positive, Section, Share, Size


class LossConfig(Section):
    mode: Literal["exact", "pruned"] = "exact"
    """`pruned` evaluates the joiner only in a band that a cheap joiner finds."""
    band: Annotated[int, Field(ge=2)] = 5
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
    """Longer audio is cut at its quietest moments, and decoded piece by piece."""
    piece_seconds: Annotated[float, Field(ge=1)] = 15
    """The longest such piece."""


class TaskConfig(Section):
    task: Literal["asr"] = "asr"
    """What is trained: `asr` is a transducer speech recogniser."""
    data: DataConfig = DataConfig()
    features: FeaturesConfig = FeaturesConfig()
    augment: AugmentConfig = AugmentConfig()
    tokenizer: TokenizerConfig = TokenizerConfig()
    model: ModelConfig = ModelConfig()
    loss: LossConfig = LossConfig()
    decode: DecodeConfig = DecodeConfig()

    @model_validator(mode="after")
    def _decodes_as_it_trains(self) -> Self:
        if self.loss.topology == "one_per_frame" and self.decode.max_symbols_per_frame > 1:
            raise ValueError(
                "decode.max_symbols_per_frame must be 1 with loss.topology=one_per_frame"
            )
        if self.features.kind == "wav2vec2" and self.model.encoder.kind != "conformer":
            raise ValueError("wav2vec2 feeds only model.encoder.kind=conformer")
        return self
