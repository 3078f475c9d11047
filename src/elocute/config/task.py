"""The sections that say what is learnt: data, features, model and loss."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from elocute.config.section import (
    Amount,
    Count,
    Location,
    OneOrMore,
    Positive,
    Section,
    Share,
    Size,
)


class DataConfig(Section):
    train: Annotated[list[Location], OneOrMore] = []
    """The training manifest, or a list of them."""
    valid: Annotated[list[Location], OneOrMore] = []
    """Validation manifests. Without any, `valid_share` of the training data is held out."""
    valid_share: Share = 0.05
    """Held out as whole speakers where there are enough of them. 0 trains on everything."""
    batch_size: Size | None = None
    """Utterances in the global batch. If null, `batch_seconds` decides."""
    batch_seconds: Positive = 200
    """Seconds of audio, padding included, in the global batch."""
    buckets: Size = 8
    """A batch is drawn from one of this many groups of similar length; 1 is a plain shuffle."""
    min_seconds: Amount = 0.1
    """Shorter utterances are left out of training, with a warning."""
    max_seconds: Positive = 40
    """Longer utterances are left out of training, with a warning."""
    workers: Count | None = None
    """Processes that read audio. If null: none on a CPU, up to 8 beside a GPU."""


class FeaturesConfig(Section):
    sample_rate: Annotated[int, Field(ge=4000, le=192_000)] = 16_000
    """Audio is resampled to this."""
    mel_bins: Annotated[int, Field(ge=7, le=256)] = 80
    """Bins of Kaldi's log-mel filterbank."""


class AugmentConfig(Section):
    speeds: Annotated[list[Annotated[float, Field(ge=0.5, le=2)]], OneOrMore] = [0.9, 1.0, 1.1]
    """Each utterance is played at one of these speeds."""
    frequency_masks: Count = 2
    """SpecAugment: bands of bins that are masked."""
    frequency_width: Count = 27
    """The most bins in one band."""
    time_masks: Count = 10
    """SpecAugment: spans of frames that are masked."""
    time_share: Share = 0.05
    """The longest span, as a share of the utterance."""


class TokenizerConfig(Section):
    kind: Literal["unigram", "bpe", "characters"] = "unigram"
    """What is trained on the transcripts: one of SentencePiece's two models, or characters."""
    vocab_size: Annotated[int, Field(ge=4)] = 512
    """An upper limit on word pieces, blank included. Characters are never limited."""
    path: Location | None = None
    """A SentencePiece model, or a run's `tokenizer.json`, to use in place of training one."""


class EncoderConfig(Section):
    normalize: Literal["global", "utterance"] = "global"
    """Whose mean is taken from the features: the training set's, or each utterance's own."""
    subsampling_channels: Size = 64
    """Channels of the two convolutions that cut the frame rate by four."""
    blocks: Size = 16
    """Conformer blocks."""
    width: Size = 144
    """Width of the blocks."""
    heads: Size = 4
    """Attention heads."""
    expansion: Size = 4
    """How many times wider the feed-forward layers are."""
    kernel_size: Size = 31
    """Frames that the depthwise convolution spans."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(
                f"width ({self.width}) must be a multiple of twice the heads ({self.heads})"
            )
        return self


class PredictorConfig(Section):
    kind: Literal["stateless", "lstm"] = "stateless"
    """A stateless predictor sees the last few tokens only."""
    width: Size = 320
    """Width of the embedding and the layers."""
    context: Size = 2
    """Tokens that a stateless predictor sees."""
    layers: Size = 1
    """Layers of an LSTM predictor."""
    history_dropout: Share = 0.0
    """How often the joiner must do without the predictor, lest that learn texts by heart."""


class JoinerConfig(Section):
    width: Size = 320
    """Width at which encoder and predictor are added."""
    activation: Literal["relu", "tanh"] = "relu"
    """Applied to their sum."""
    dropout: Share = 0.0
    """Applied after the activation."""


class ModelConfig(Section):
    dropout: Share = 0.1
    """In the encoder and the predictor. 0 turns off every other dropout too."""
    encoder: EncoderConfig = EncoderConfig()
    predictor: PredictorConfig = PredictorConfig()
    joiner: JoinerConfig = JoinerConfig()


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
    """Greedy decoding moves on after this many tokens. sherpa-onnx allows one."""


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
        return self
