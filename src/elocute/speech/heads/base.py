"""What a recogniser's head is."""

import math
import sys
from collections.abc import Hashable, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

from torch import Tensor, nn

from elocute.config.components import HEADS
from elocute.config.marks import COMMON, FREE
from elocute.config.section import Component, Positive
from elocute.data.loader.windows import WindowsConfig
from elocute.data.targets import Conditioning, Targets
from elocute.data.tokenizers.base import BLANK, Tokenizer
from elocute.importers.source import Source
from elocute.runtime.errors import ElocuteError
from elocute.speech.advice import Advice, Situation
from elocute.speech.heads.graphs import SherpaModel, sherpa_refusal
from elocute.speech.model import SpeechModel
from elocute.speech.search.base import Hypothesis, Search
from elocute.speech.search.fusion import Fusion, Weights
from elocute.speech.search.options import DecodeConfig
from elocute.task.graph import Graph


class HeadOutput(NamedTuple):
    """What `Head.losses` gives for a batch."""

    losses: dict[str, Tensor]
    """Each term's loss for each utterance, [B], by the names in `term_weights`."""
    logits: Tensor | Sequence[Tensor] | None = None
    """Each utterance's [L, V], if the head makes any. They are shown to loss terms."""
    logit_lengths: Tensor | None = None
    """[B]: how many of each utterance's are no padding."""


class HeadConfig(Component):
    """The keys under `model.head`, or `model.aux_heads.KIND`. Register a subclass to add a head."""

    registry = HEADS
    takes_large_vocabulary: ClassVar[bool] = False  # such as a language model's 50,000 tokens
    has_outliers: ClassVar[bool] = False  # activations for which int8 and fp16 are too narrow

    kind: Annotated[str, COMMON] = "transducer"
    """What turns the encoder's frames into tokens."""
    weight: Annotated[Positive, FREE] = 1.0
    """Multiplies this head's loss."""

    def build(self, width: int, tokenizer: Tokenizer, dropout: float) -> "Head":
        """A head for frames of `width` values. `dropout` is the model's rate."""
        raise NotImplementedError

    def advice(self, situation: Situation) -> Advice:
        """What `finetune` should choose for a trained head of this kind."""
        return Advice()

    @property
    def source_name(self) -> str | None:
        """The model that gives this head its first weights, if that is not `model.init`."""
        return None

    def read_source(self) -> Source:
        """That model, as the main head, with its tokenizer."""
        raise NotImplementedError


class Head(nn.Module):
    """A subclass defines `losses` or `loss`, and `greedy_search`. Other methods add abilities.

    Its parameters are named `KIND.*` in the recogniser. Token 0 is blank, which is never text.
    """

    is_flat: ClassVar[bool] = False  # its modules are named in the recogniser without `KIND.`
    token_rows: tuple[str, ...] = ()
    """Its modules that have a row for each token. Under a new vocabulary the known tokens keep
    their rows; a head that names none starts afresh."""
    invents_text: ClassVar[bool] = False  # it may write words where there are none
    takes_host_lengths: ClassVar[bool] = False  # and tokens, in training beside a GPU
    lm_beam = 8  # what a language model implies
    lm_weights = Weights(0.3, 1.0)  # where there is no validation data to tune them on
    longest_seconds = math.inf  # of audio at a time
    most_tokens = sys.maxsize  # in a transcript
    languages: Sequence[str] = ()  # that it tells apart
    takes_language: ClassVar[bool] = False  # it can be told one, though it lists no `languages`
    windows: WindowsConfig | None = None  # how its training utterances are laid out
    conditioning = Conditioning()  # what its config says of every utterance

    def __init__(self, config: HeadConfig) -> None:
        super().__init__()
        self.kind = config.kind
        self.loss_weight = config.weight

    @property
    def title(self) -> str:
        """What messages call it."""
        return self.kind

    def modules_by_name(self) -> dict[str, nn.Module]:
        """Its modules, by the names that they have in the recogniser."""
        return dict(self.named_children()) if self.is_flat else {self.kind: self}

    def token_patterns(self) -> list[str]:
        """The starts of the names, in the recogniser, of tensors that depend on the vocabulary."""
        if not self.token_rows:
            return [f"{name}." for name in self.modules_by_name()]
        prefix = "" if self.is_flat else f"{self.kind}."
        return [f"{prefix}{name}." for name in self.token_rows]

    def losses(self, frames: Tensor, lengths: Tensor, targets: Targets) -> HeadOutput:
        """All that training and validation ask. `frames` [B, T, width] are padded.

        In evaluation mode it gives the exact loss, under the head's kind. A head that needs only
        the tokens may define `loss` instead, and `training_losses` if it has several terms.
        """
        inputs = frames, lengths, targets.tokens, targets.lengths
        if self.training:
            return HeadOutput(self.training_losses(*inputs))
        return HeadOutput({self.kind: self.loss(*inputs)})

    def loss(
        self, frames: Tensor, lengths: Tensor, tokens: Tensor, token_lengths: Tensor
    ) -> Tensor:
        """Each utterance's loss [B], from padded frames [B, T, width] and tokens [B, U]."""
        if type(self).losses is Head.losses:
            raise NotImplementedError
        targets = Targets.of_tokens(tokens, token_lengths)
        return self.losses(frames, lengths, targets).losses[self.kind]

    def training_losses(
        self, frames: Tensor, lengths: Tensor, tokens: Tensor, token_lengths: Tensor
    ) -> dict[str, Tensor]:
        """Each term of `term_weights`, for each utterance. By default, just `loss`."""
        if type(self).losses is Head.losses:
            return {self.kind: self.loss(frames, lengths, tokens, token_lengths)}
        return self.losses(frames, lengths, Targets.of_tokens(tokens, token_lengths)).losses

    def term_weights(self) -> dict[str, float]:
        """The loss terms that training uses, by their names in the log."""
        return {self.kind: self.loss_weight}

    def blocks_to_shard(self) -> list[nn.Module]:
        """Its repeated parts: the units of FSDP, of activation checkpointing and of LoRA."""
        return []

    def frames_needed(self, tokens: Sequence[int]) -> int:
        """The fewest frames that can spell these tokens. `losses` is never given fewer."""
        return 1

    def start_from_prior(self, token_counts: Tensor, frames: int) -> None:
        """May set first weights from the training data: each token's count, and all the frames."""

    def language_logits(self, frames: Tensor, lengths: Tensor) -> Tensor:
        """For a head that has several `languages`: [B, languages], for which one is spoken."""
        raise NotImplementedError

    def language_facts(self, asked: str | None, usual: str | None) -> dict[str, object]:
        """What an export's graphs need for the language `asked` for, its own or the `usual` one."""
        return {}

    def check_options(self, config: DecodeConfig) -> None:
        """Raises if it cannot do as `config` asks."""
        if asked := [key for key in ("language", "translate", "prompt") if getattr(config, key)]:
            raise ElocuteError(f"this model takes no {asked[0]} option, which is Whisper's")

    def search_key(self, config: DecodeConfig) -> Hashable:
        """Utterances with other prompts or hot words may share a search if their keys are equal."""
        return config.language, config.translate, config.prompt

    def search(
        self,
        frames: Tensor,
        lengths: Tensor,
        config: DecodeConfig,
        fusion: Fusion | None,
        conditioning: Sequence[Conditioning] | None = None,
    ) -> list[list[Hypothesis]]:
        """Each utterance's hypotheses, by whichever search is asked for. A beam needs a `fusion`.

        `conditioning` overrules the config's language, task and prompt for each utterance.
        """
        if conditioning and len(set(conditioning)) > 1:
            rows = zip(frames.split(1), lengths.split(1), conditioning, strict=True)
            return [self.search(x, length, config, fusion, [told])[0] for x, length, told in rows]
        if conditioning:
            config = config.model_copy(update=conditioning[0]._asdict())
        if fusion is None:
            return [[best] for best in self.greedy_search(frames, lengths, config)]
        if config.beam == 1:
            return [[best] for best in self.fused_search(frames, lengths, config, fusion)]
        return self.beam_search(frames, lengths, config, fusion)

    def greedy_search(
        self, frames: Tensor, lengths: Tensor, config: DecodeConfig
    ) -> list[Hypothesis]:
        """Each utterance's likeliest tokens. A head that can stream defines `start_search`."""
        return self.start_search(len(frames), config).advance(frames, lengths)

    def fused_search(
        self, frames: Tensor, lengths: Tensor, config: DecodeConfig, fusion: Fusion
    ) -> list[Hypothesis]:
        """As `greedy_search`, with a language model."""
        return self.start_search(len(frames), config, fusion).advance(frames, lengths)

    def start_search(
        self, batch: int, config: DecodeConfig, fusion: Fusion | None = None
    ) -> Search:
        """A greedy search that takes its frames chunk by chunk."""
        raise ElocuteError(f"the head {self.kind} has no search that can stream, or take --lm")

    def beam_search(
        self, frames: Tensor, lengths: Tensor, config: DecodeConfig, fusion: Fusion
    ) -> list[list[Hypothesis]]:
        """Each utterance's hypotheses with their scores, the best first."""
        raise ElocuteError(f"the head {self.kind} has no beam search; use no beam or hot words")

    def timed(
        self, hypothesis: Hypothesis, frames: Tensor, heard: int, config: DecodeConfig
    ) -> Hypothesis:
        """For tokens that have no `frames`: finds them, among the first `heard`, if it can."""
        return hypothesis

    def timed_together(
        self,
        hypotheses: Sequence[Hypothesis],
        frames: Sequence[Tensor],
        heard: Sequence[int],
        config: DecodeConfig,
    ) -> list[Hypothesis]:
        """`timed` for several utterances, which a head may be quicker at."""
        return [self.timed(*x, config) for x in zip(hypotheses, frames, heard, strict=True)]

    def conditioned(self, frames: Tensor, config: DecodeConfig) -> Tensor:
        """The frames that `scored` is given, for a head that mixes the language into them."""
        return frames

    def scored(self, hypothesis: Hypothesis, frames: Tensor) -> Hypothesis:
        """Adds `log_probs` to a timed hypothesis, if it can. They give its words' confidence."""
        return hypothesis

    def graphs(self, model: SpeechModel) -> list[Graph]:
        """The graphs of an ONNX export, from the features on. `model` is the whole recogniser."""
        raise ElocuteError(f"the head {self.kind} has no graphs to export")

    def sherpa_model(self, model: SpeechModel, streaming: bool) -> SherpaModel:
        """The graphs as sherpa-onnx wants them."""
        raise sherpa_refusal(f"it has nothing like the head {self.kind}")

    def export_facts(self) -> dict[str, Any]:
        """What `export.json` should say of how to decode."""
        return {}


def log_prior(token_counts: Tensor, blanks: int) -> Tensor:
    """Output biases that give each symbol its frequency.

    Without them the first steps teach the encoder to say "blank" whatever it hears, and on a small
    corpus it may never recover.
    """
    counts = token_counts.clone()
    counts[BLANK] = max(blanks, 0)
    return (counts + 1).log() - (counts + 1).log().mean()
