"""The section that says what the model is."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from elocute.config.section import Amount, Count, Positive, Section, Share, Size
from elocute.files import expand_home


def _absolute_if_local(name: str) -> str:
    return str(path.resolve()) if (path := expand_home(name)).exists() else name


class LSTMEncoderConfig(Section):
    splice: Size = 3
    """Feature frames that are joined into one input."""
    splice_stride: Size = 3
    """Feature frames from one input to the next."""
    layers: tuple[Size, Size] = (2, 3)
    """Layers before and after the time stacking."""
    time_stack: Size = 2
    """Frames that are joined there."""


class TfasrEncoderConfig(Section):
    head_width: Size = 36
    """Width of each attention head."""
    relative: bool = True
    """Attend by relative position. If not, positions are added to each attention's input."""
    positions: Literal["concatenated", "interleaved", "none"] = "concatenated"
    """The order of the sines and cosines."""
    vgg_channels: tuple[Size, Size] | None = None
    """If given, subsample with two VGG blocks of these widths."""
    subsampling_kernel: Size = 3
    """Size of the subsampling's kernels."""
    subsampling_stride: Size = 2
    """Stride of each of its two stages."""
    feed_forward_scale: Positive = 0.5
    """Weight of the feed-forward branches."""


class EncoderConfig(Section):
    kind: Literal["conformer", "lstm", "tfasr"] = "conformer"
    """Our Conformer, the MLPerf LSTM stack, or TensorFlowASR's Conformer."""
    normalize: Literal["global", "utterance", "utterance_bins", "utterance_all", "none"] = "global"
    """By the training set's statistics; or by each utterance's mean, its mean and deviation in
    each bin, or those over all bins."""
    subsampling_channels: Size = 64
    """Channels of the two convolutions that cut the frame rate by four."""
    blocks: Size = 16
    """Conformer blocks."""
    width: Size = 144
    """Width of the blocks or layers."""
    heads: Size = 4
    """Attention heads."""
    expansion: Size = 4
    """How many times wider the feed-forward layers are."""
    kernel_size: Size = 31
    """Frames that the depthwise convolution spans."""
    chunk_frames: Size | None = None
    """Makes the Conformer stream: it sees no further than the end of each such chunk."""
    left_frames: Count = 64
    """Frames before its chunk that a streaming Conformer attends to."""
    dropout: Share | None = None
    """If null, `model.dropout`."""
    lstm: LSTMEncoderConfig = LSTMEncoderConfig()
    tfasr: TfasrEncoderConfig = TfasrEncoderConfig()

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.kind == "conformer" and self.width % (2 * self.heads):
            raise ValueError(
                f"width ({self.width}) must be a multiple of twice the heads ({self.heads})"
            )
        if self.kind == "tfasr" and self.width % 2:
            raise ValueError(f"width ({self.width}) must be even")
        return self


class PredictorConfig(Section):
    kind: Literal["stateless", "lstm", "mlperf", "tfasr"] = "stateless"
    """A stateless predictor sees the last few tokens only. The others are recurrent."""
    width: Size = 320
    """Width of the embedding and the layers."""
    context: Size = 2
    """Tokens that a stateless predictor sees."""
    layers: Size = 1
    """Layers of a recurrent predictor."""
    dropout: Share | None = None
    """If null, `model.dropout`."""
    history_dropout: Share = 0.0
    """How often the joiner must do without the predictor, lest that learn texts by heart."""
    embedding_width: Size | None = None
    """`tfasr`: if null, `width`."""
    cell: Literal["lstm", "gru", "rnn"] = "lstm"
    """`tfasr`: the kind of layer."""
    layer_norm: bool = True
    """`tfasr`: normalise after each layer."""
    projection_width: Size | None = None
    """`tfasr`: project to this width after each layer."""


class JoinerConfig(Section):
    width: Size = 320
    """Width at which encoder and predictor are added."""
    activation: Literal["relu", "tanh"] = "relu"
    """Applied to their sum."""
    dropout: Share = 0.0
    """Applied after the activation."""


class LSTMInitConfig(Section):
    forget_bias: float | None = 1.0
    """The input bias of the forget gates. Null leaves both their biases as torch draws them."""
    hidden_bias_scale: Amount = 0.0
    """Multiplies their hidden bias."""
    scale: Positive = 1.0
    """Then multiplies all of the LSTM's weights and biases."""


class ModelConfig(Section):
    init: Annotated[str, AfterValidator(_absolute_if_local)] | None = None
    """A run, another program's checkpoint or a hub name: gives the shape and the first weights."""
    dropout: Share = 0.1
    """Wherever no other rate is set. 0 turns off every dropout."""
    encoder: EncoderConfig = EncoderConfig()
    predictor: PredictorConfig = PredictorConfig()
    joiner: JoinerConfig = JoinerConfig()
    lstm_init: LSTMInitConfig = LSTMInitConfig()

    def rate(self, own: float | None) -> float:
        """The dropout of a part whose own setting is `own`."""
        return self.dropout if own is None or not self.dropout else own
