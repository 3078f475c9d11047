"""Nemotron 3.5's head: a transducer whose frames are first mixed with a language prompt."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.marks import FREE, HABIT
from elocute.config.section import Count, OneOrMore, Probability, Size
from elocute.data.languages import language_code
from elocute.data.targets import Targets
from elocute.data.tokenizers.base import Tokenizer
from elocute.runtime.devices import upload
from elocute.runtime.errors import ElocuteError, suggestion
from elocute.runtime.messages import log
from elocute.speech.heads.base import Head, HeadOutput
from elocute.speech.heads.graphs import SherpaModel, sherpa_refusal
from elocute.speech.heads.transducer.head import Transducer, TransducerConfig
from elocute.speech.model import SpeechModel
from elocute.speech.models.nemotron.languages import AUTO, Prompts, TagRemover, Tags
from elocute.speech.search.base import Hypothesis, Search
from elocute.speech.search.fusion import Fusion
from elocute.speech.search.options import DecodeConfig
from elocute.task.graph import BATCH_AXIS, Function, Graph


class PromptedConfig(TransducerConfig):
    slots: Annotated[Size, Field(le=2**16)] = 128
    """The length of the one-hot prompt."""
    prompt_width: Size | None = None
    """Of the layer that mixes a frame with the prompt. If null, twice the encoder's width."""
    dictionary: Annotated[list[tuple[str, Count]], HABIT] = [(AUTO, 0)]
    """Each language's slot: `[[auto, 0], [en-US, 1]]`. `auto` is for speech in any language."""
    new_languages: Annotated[list[str], OneOrMore, HABIT] = []
    """Languages that the dictionary lacks. They take its free slots, from the last one down."""
    auto_fraction: Annotated[Probability, FREE] = 0.5
    """How often an utterance whose language is known is taught under `auto` all the same."""

    @model_validator(mode="after")
    def _languages_fit(self) -> Self:
        listed = dict(self.dictionary)
        if AUTO not in listed or max(listed.values()) >= self.slots:
            raise ValueError(f"the dictionary must have {AUTO}, and only slots below {self.slots}")
        if len(set(listed.values())) + len(set(self.new_languages) - listed.keys()) > self.slots:
            raise ValueError(f"the {self.slots} slots are too few for new_languages")
        return self

    def prompts(self) -> Prompts:
        slots = dict(self.dictionary)
        free = sorted(set(range(self.slots)) - set(slots.values()))
        for language in self.new_languages:
            if language not in slots:
                slots[language] = free.pop()
        return Prompts(slots)

    def build(self, width: int, tokenizer: Tokenizer, dropout: float) -> Head:
        return PromptedTransducer(self, width, tokenizer, dropout)


class PromptMixer(nn.Module):
    """Two layers over a frame and the one-hot prompt. Their output replaces the frame."""

    def __init__(self, width: int, slots: int, inner_width: int) -> None:
        super().__init__()
        self._slots = slots
        self.hidden = nn.Linear(width + slots, inner_width)
        self.output = nn.Linear(inner_width, width)

    def forward(self, frames: Tensor, slots: Tensor) -> Tensor:
        """[B, T, width] and [B]; or one utterance's [T, width] and a scalar."""
        one_hot = slots[..., None, None] == torch.arange(self._slots, device=slots.device)
        prompt = one_hot.to(frames.dtype).expand(*frames.shape[:-1], -1)
        return self.output(self.hidden(torch.cat([frames, prompt], -1)).relu())


class _PromptedSearch:
    def __init__(
        self, head: "PromptedTransducer", search: Search, batch: int, config: DecodeConfig
    ) -> None:
        self._head = head
        self._search = search
        self._config = config
        self._removers = [TagRemover(head.tags, config.language) for _ in range(batch)]

    @torch.no_grad()
    def advance(self, frames: Tensor, lengths: Tensor) -> list[Hypothesis]:
        tagged = self._search.advance(self._head.conditioned(frames, self._config), lengths)
        return [remove(x) for remove, x in zip(self._removers, tagged, strict=True)]


class PromptedTransducer(Transducer):
    config: PromptedConfig
    is_flat = False  # a plain transducer must not take over a joiner that expects mixed frames
    takes_language = True

    def __init__(
        self, config: PromptedConfig, width: int, tokenizer: Tokenizer, dropout: float
    ) -> None:
        super().__init__(config, width, tokenizer, dropout)
        self.prompt = PromptMixer(width, config.slots, config.prompt_width or 2 * width)
        self.prompts = config.prompts()
        self.tags = Tags(tokenizer, self.prompts)
        self._longest_ending = max(self.tags.endings.values(), key=len, default=[])
        self._lacking: set[str | None] = set()

    def check_options(self, config: DecodeConfig) -> None:
        super().check_options(config.model_copy(update={"language": None}))
        if not self.prompts.named(config.language):
            known = sorted(self.prompts.slots)
            raise ElocuteError(
                f"the model has no language {config.language!r}."
                f"{suggestion(str(config.language), known)} To teach it one, name it in "
                f"model.head.new_languages. It has: {' '.join(known)}"
            )

    def conditioned(self, frames: Tensor, config: DecodeConfig) -> Tensor:
        slot = self.prompts.slot(config.language)
        return self.prompt(frames, torch.full(frames.shape[:-2], slot, device=frames.device))

    def _slot_of(self, language: str | None) -> int:
        if self.training and not self.prompts.named(language) and language not in self._lacking:
            self._lacking.add(language)
            log.warning(
                "the model has no prompt for the language %r, so it is taught under %s; to give "
                "it one, name it in model.head.new_languages",
                language,
                AUTO,
            )
        return self.prompts.slot(language)

    def _with_tags(self, targets: Targets, slots: list[int], is_auto: Tensor) -> Targets:
        """Under `auto` a text ends in its language's tag, or the model would unlearn them."""
        room, device = len(self._longest_ending), targets.tokens.device
        endings = [self.tags.endings.get(slot, []) for slot in slots]
        padded = upload(torch.tensor([x + [0] * (room - len(x)) for x in endings]), device)
        counts = upload(torch.tensor([len(x) for x in endings]).where(is_auto, 0), device)
        places = targets.lengths[:, None] + torch.arange(room, device=device)
        tokens = functional.pad(targets.tokens, (0, room))
        tokens = tokens.scatter(1, places.long(), padded.to(tokens.dtype))
        lengths = targets.lengths + counts.where(targets.lengths > 0, 0)
        return targets._replace(tokens=tokens, lengths=lengths)

    def losses(self, frames: Tensor, lengths: Tensor, targets: Targets) -> HeadOutput:
        slots = [self._slot_of(told.language) for told in targets.conditioning]
        used = torch.tensor(slots)
        if self.training:
            is_auto = torch.rand(len(slots)) < self.config.auto_fraction
            used = used.masked_fill(is_auto, self.prompts.auto)
            if self._longest_ending:
                targets = self._with_tags(targets, slots, is_auto)
        return super().losses(self.prompt(frames, upload(used, frames.device)), lengths, targets)

    def frames_needed(self, tokens: Sequence[int]) -> int:
        return super().frames_needed([*tokens, *self._longest_ending] if tokens else tokens)

    def start_search(
        self, batch: int, config: DecodeConfig, fusion: Fusion | None = None
    ) -> Search:
        return _PromptedSearch(self, super().start_search(batch, config, fusion), batch, config)

    @torch.no_grad()
    def beam_search(
        self, frames: Tensor, lengths: Tensor, config: DecodeConfig, fusion: Fusion
    ) -> list[list[Hypothesis]]:
        beams = super().beam_search(self.conditioned(frames, config), lengths, config, fusion)
        return [[TagRemover(self.tags, config.language)(x) for x in beam] for beam in beams]

    @torch.no_grad()
    def timed(
        self, hypothesis: Hypothesis, frames: Tensor, heard: int, config: DecodeConfig
    ) -> Hypothesis:
        if hypothesis.frames:
            return hypothesis
        return super().timed(hypothesis, self.conditioned(frames, config), heard, config)

    def graphs(self, model: SpeechModel) -> list[Graph]:
        """The encoder's has one more input: each utterance's slot."""
        plain, *others = super().graphs(model)

        def encode(model: Any, x: Tensor, lengths: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
            frames, lengths = model.encoder(x, lengths)
            return self.joiner.from_encoder(self.prompt(frames, slots)), lengths

        def sample(batch: int, length: int) -> tuple[Tensor, ...]:
            return *plain.sample(batch, length), torch.randint(self.config.slots, (batch,))

        inputs = plain.inputs | {"prompt_index": BATCH_AXIS}
        encoder = plain._replace(module=Function(model, encode), inputs=inputs, sample=sample)
        return [encoder, *others]

    def sherpa_model(self, model: SpeechModel, streaming: bool) -> SherpaModel:
        raise sherpa_refusal("it takes a language prompt only on Nemotron's features and encoder")

    def export_facts(self) -> dict[str, Any]:
        return super().export_facts() | {"prompt_dictionary": self.prompts.slots}

    def language_facts(self, asked: str | None, usual: str | None) -> dict[str, object]:
        return {"stream_language": self.prompts.named(asked)} if language_code(asked) else {}
