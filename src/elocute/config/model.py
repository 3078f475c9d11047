"""The section that says what the model is."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from elocute.config.section import Amount, Count, Number, Positive, Section, Share, Size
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
    subsampling_kernel: Annotated[Size, Field(ge=2)] = 3
    """Size of the subsampling's kernels."""
    subsampling_stride: Annotated[Size, Field(le=8)] = 2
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
    forget_bias: Number | None = 1.0
    """The input bias of the forget gates. Null leaves both their biases as torch draws them."""
    hidden_bias_scale: Amount = 0.0
    """Multiplies their hidden bias."""
    scale: Positive = 1.0
    """Then multiplies all of the LSTM's weights and biases."""


class BertConfig(Section):
    layers: Size = 12
    """Transformer layers, counting each use of a shared one."""
    width: Size = 768
    """Their width."""
    heads: Size = 12
    """Attention heads."""
    feed_forward_width: Size | None = None
    """If null, four times `width`."""
    embedding_width: Size | None = None
    """If given, the embeddings are this narrow, and a linear layer lifts them."""
    vocab_size: Size | None = None
    """Rows of the word embedding, if more than the vocabulary has."""
    max_positions: Size = 512
    """Rows of the position embedding."""
    types: Size = 2
    """Rows of the sentence-type embedding."""
    activation: Literal["gelu", "gelu_tanh", "relu"] = "gelu"
    """In the feed-forward layers and the token head."""
    pre_norm: bool = False
    """Normalise before each branch, and not after it."""
    embedding_norm: bool = True
    """Normalise the embeddings' sum."""
    epsilon: Positive = 1e-12
    """Of every LayerNorm."""
    sharing: Literal["repeat_layers", "repeat_block"] = "repeat_layers"
    """Each layer is applied `shared_layers` times, or one block of that many over and over."""
    shared_layers: Size = 1
    """See `sharing`. With `repeat_layers`, 1 shares nothing."""
    tied: bool = True
    """The token head's matrix is the word embedding."""
    init_deviation: Positive = 0.02
    """Of the truncated normal distribution that weights are drawn from."""
    init_local: bool = False
    """Start with sinusoids for positions, and with heads that attend to their neighbours."""
    hidden_dropout: Share | None = None
    """On the embeddings and each branch. If null, `model.dropout`."""
    attention_dropout: Share | None = None
    """On the attention weights. If null, `model.dropout`."""
    token_head: bool = True
    """Have the masked-LM head. A converted checkpoint may lack it."""
    answer_head: bool = False
    """Have SQuAD's head, as a converted checkpoint may."""
    label_classes: Count = 0
    """The classes of a converted checkpoint's classifier head."""

    @model_validator(mode="after")
    def _divides(self) -> Self:
        for whole, part in (("width", "heads"), ("layers", "shared_layers")):
            if getattr(self, whole) % getattr(self, part):
                raise ValueError(f"{whole} ({getattr(self, whole)}) must be a multiple of {part}")
        return self

    @property
    def layer_order(self) -> list[int]:
        """Which distinct layer each use is."""
        if self.sharing == "repeat_block":
            return [use % self.shared_layers for use in range(self.layers)]
        return [use // self.shared_layers for use in range(self.layers)]


class ModelConfig(Section):
    init: Annotated[str, AfterValidator(_absolute_if_local)] | None = None
    """A run, another program's checkpoint or a hub name: gives the shape and the first weights."""
    dropout: Share = 0.1
    """Wherever no other rate is set. 0 turns off every dropout."""
    encoder: EncoderConfig = EncoderConfig()
    predictor: PredictorConfig = PredictorConfig()
    joiner: JoinerConfig = JoinerConfig()
    lstm_init: LSTMInitConfig = LSTMInitConfig()
    bert: BertConfig = BertConfig()

    def rate(self, own: float | None) -> float:
        """The dropout of a part whose own setting is `own`."""
        return self.dropout if own is None or not self.dropout else own
