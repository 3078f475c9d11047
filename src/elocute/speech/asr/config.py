"""The task `asr`: its config, and what the commands ask of it."""

import re
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import ValidationInfo, field_validator, model_validator

from elocute.config.components import HUGGING_FACE_EXPORTERS
from elocute.config.keys import entries
from elocute.config.marks import FIXED, FREE, SHAPE
from elocute.config.section import Name, nested
from elocute.data.tokenizers.base import BLANK
from elocute.data.tokenizers.stored import saved_tokenizer
from elocute.data.tokenizers.training import TokenizerConfig
from elocute.importers.source import Source
from elocute.io.writing import write_lines
from elocute.runtime.errors import ElocuteError
from elocute.speech.asr.joining import joined
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.bandwidth import saved_training_rates
from elocute.speech.config import SpeechModelConfig, SpeechTaskConfig
from elocute.speech.heads.base import HeadConfig
from elocute.speech.keep.config import KeepConfig
from elocute.speech.search.options import DecodeConfig
from elocute.task.config import Scorer
from elocute.task.graph import Graph

_MAIN_HEAD = "model.head."
_AUX_HEADS = "model.aux_heads."


class RecognizerConfig(SpeechModelConfig):
    head: HeadConfig = nested()
    aux_heads: Annotated[dict[Name, HeadConfig], SHAPE] = {}
    """Heads that train beside the main one, by kind: `model.aux_heads.ctc.weight=0.3`. Null removes
    one, and so does making it the main head."""

    @field_validator("aux_heads")
    @classmethod
    def _beside_the_main_head(
        cls, heads: Mapping[str, HeadConfig], info: ValidationInfo
    ) -> dict[str, HeadConfig]:
        if misnamed := [name for name, head in heads.items() if head.kind != name]:
            raise ValueError(f"{misnamed[0]} must be of the kind that it is named after")
        main = info.data.get("head")
        return {kind: head for kind, head in heads.items() if not main or kind != main.kind}

    @property
    def heads(self) -> dict[str, HeadConfig]:
        return {self.head.kind: self.head, **self.aux_heads}


class AsrConfig(SpeechTaskConfig):
    model: RecognizerConfig = nested()
    tokenizer: TokenizerConfig = nested()
    decode: DecodeConfig = nested()
    keep: KeepConfig = nested()

    @model_validator(mode="after")
    def _has_the_decoding_head(self) -> Self:
        if self.decode.head not in (None, *self.model.heads):
            kinds = ", ".join(self.model.heads)
            raise ValueError(f"the model has no head {self.decode.head} to decode; it has {kinds}")
        return self

    @property
    def source_language(self) -> str | None:
        return self.decode.language

    @property
    def _has_outliers(self) -> bool:
        return any(head.has_outliers for head in self.model.heads.values())

    @property
    def infers_in_half_precision(self) -> bool:
        return super().infers_in_half_precision and not self._has_outliers

    @property
    def suits_int8(self) -> bool:
        return super().suits_int8 and not self._has_outliers

    def form_of(self, source: Source) -> Source:
        form = super().form_of(source)
        if not (self.model.head.source_name and source.is_speech):
            return form
        if self.tokenizer.path or not self.tokenizer.inherit:
            raise ElocuteError(
                "model.head.init brings its own tokenizer; leave out tokenizer.path and inherit"
            )
        return joined(source, form, self.model.head.read_source())

    def build_model(self, folder: Path) -> Recognizer:
        tokenizer = saved_tokenizer(folder)
        frontend, encoder = self.build_encoder(folder)
        if frontend.is_padded and not self.data.train:  # it was only converted
            tokenizer = tokenizer.as_published()
        dropout = self.model.dropout
        heads = [
            head.build(encoder.width, tokenizer, dropout) for head in self.model.heads.values()
        ]
        rules = self.data.rules()
        model = Recognizer(frontend, encoder, heads, tokenizer, self.decode, rules, self.keep.style)
        model.training_rates = saved_training_rates(folder)
        return model

    def scorer(self, model: Recognizer, paths: list[Path]) -> Scorer:
        from elocute.speech.asr.evaluation import corpus_scorer

        return corpus_scorer(model.decoder(self.decode), self.data, paths)

    def inherited(self, source: Source, chosen: Container[str]) -> dict[str, Any]:
        """The main head is the source's, unless the user has chosen one.

        A head that both models have takes the source's shape, whether it is main or auxiliary in
        either. The source's other heads are left behind.
        """
        if not source.is_speech:
            raise ElocuteError(f"model.init: {source.name} is a text model; give a speech model")
        asked = self.model.head
        their_main = source.settings.get(f"{_MAIN_HEAD}kind", asked.kind)
        main = asked.kind if f"{_MAIN_HEAD}kind" in chosen else their_main
        prefixes = {kind: f"{_AUX_HEADS}{kind}." for kind in self.model.aux_heads}
        # The recipe's main head may be one that the user wants beside the source's.
        as_auxiliary = f"{_AUX_HEADS}{asked.kind}."
        if any(entry.key in chosen for entry in entries(asked, as_auxiliary)):
            prefixes[asked.kind] = as_auxiliary
        prefixes[main] = _MAIN_HEAD

        settings = {}
        for key, value in source.settings.items():
            if key.startswith(_MAIN_HEAD):
                kind, name = their_main, key.removeprefix(_MAIN_HEAD)
            elif key.startswith(_AUX_HEADS):
                kind, _, name = key.removeprefix(_AUX_HEADS).partition(".")
            else:
                settings[key] = value
                continue
            # An auxiliary head is named after its kind, so only the main one needs that key.
            if kind in prefixes and (name != "kind" or kind == main):
                settings[prefixes[kind] + name] = value
        return settings

    def meaning_of(self, model: Recognizer, part: str) -> dict[str, Any]:
        for kind, head in model.heads.items():
            if part in head.modules_by_name():
                # The keys of a section that is named after the part, or else all the head's.
                section = getattr(self.model.heads[kind], part, self.model.heads[kind])
                settings = {
                    x.key: x.value for x in entries(section, effect=FIXED) if x.effect != FREE
                }
                return {"settings for it": settings, "tokenizer": model.tokenizer.to_bytes()}
        return super().meaning_of(model, part)

    def check_borrowed(
        self, model: Recognizer, run: Path, names: Sequence[str], prefix: str
    ) -> None:
        folders = {file.parent for file in run.rglob("tokenizer.*")}
        theirs = {saved_tokenizer(folder).to_bytes() for folder in folders}
        starts = tuple(start for head in model.heads.values() for start in head.token_patterns())
        is_foreign = theirs and model.tokenizer.to_bytes() not in theirs
        if is_foreign and any(name.startswith(starts) for name in names):
            pattern = f"{re.escape(prefix)}({'|'.join(map(re.escape, starts))})"
            raise ElocuteError(
                f"{run} has another vocabulary, so its token ids mean other things here. Set "
                f"tokenizer.path to its tokenizer, or give its rules ignore: ['{pattern}']"
            )

    def graphs(self, model: Recognizer) -> list[Graph]:
        return [model.frontend.graph(), *model.head(self.decode.head).graphs(model)]

    def hugging_face_exporter(self) -> Any:
        kind, exporters = self.model.encoder.kind, HUGGING_FACE_EXPORTERS
        return exporters.get(kind)() if kind in exporters.names() else None

    def write_companions(self, model: Recognizer, folder: Path) -> dict[str, Any]:
        tokenizer = model.tokenizer
        head = model.head(self.decode.head)
        lines = [f"{piece} {id_}" for id_, piece in enumerate(tokenizer.pieces())]
        write_lines(folder / "tokens.txt", lines)
        (folder / tokenizer.file_name).write_bytes(tokenizer.to_bytes())
        facts = {"task": self.task, "head": head.kind, "blank": BLANK, **head.export_facts()}
        facts |= head.language_facts(self.decode.language, self.data.only_language)
        return facts | super().write_companions(model, folder)
