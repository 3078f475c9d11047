"""What `eval` scores a model on, and how."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from elocute.config.section import replace_keys
from elocute.run.resolve.drafting import with_settings
from elocute.scoring.normalizers import Normalizer, normalizer_named
from elocute.speech.asr.evaluation import corpus_scorer
from elocute.speech.search.options import DecodeOptions
from elocute.task.config import Scorer
from elocute.task.origin import expect_method, origin_of


class Scoring(NamedTuple):
    """How it differs from the run's own validation."""

    paths: list[Path]
    decoding: DecodeOptions
    root: str | Path | None = None
    allow_commands: bool = False
    settings: Sequence[str] = ()
    normalize: bool | str = False
    batch_size: int | None = None

    def _data(self, model: Any) -> Any:
        config = origin_of(model).config
        # A stored config is a file like any other, so it cannot allow commands.
        reading = {"root": self.root, "allow_commands": self.allow_commands}
        reading = {key: x for key, x in reading.items() if key in type(config.data).model_fields}
        data: Any = replace_keys(config.data, valid_batch_size=self.batch_size, **reading)
        data = with_settings(data, self.settings)
        if not self.normalize and not self.decoding:
            return data
        expect_method(model, "recognize", "an option such as --beam or --normalize", "a recogniser")
        if self.normalize:
            is_basic = self.normalize in (True, "basic")  # the English one needs decimal points
            data = replace_keys(
                data, lowercase=is_basic, strip_punctuation=is_basic, drop_tags=True
            )
        if data.lowercase and "language" in self.decoding:
            data = replace_keys(data, language=self.decoding["language"])
        return data

    def _normalizer(self) -> Normalizer:
        if not self.normalize:
            return str
        return normalizer_named("basic" if self.normalize is True else self.normalize)

    def text_normalizer(self, model: Any) -> Normalizer:
        """All that is done to a recogniser's references and transcripts before they are scored."""
        rules, normalize = self._data(model).rules(), self._normalizer()
        return lambda text: normalize(rules(text))

    def scorer(self, model: Any) -> Scorer:
        data = self._data(model)
        if not self.normalize and not self.decoding:
            return replace_keys(origin_of(model).config, data=data).scorer(model, self.paths)
        options = self.decoding.copy()
        head = model.head(options.get("head", model.decode.head))
        if data.lowercase and not (head.languages or head.takes_language):
            options.pop("language", None)  # it is for the scoring alone
        decoder = dataclasses.replace(model.transcriber, data=data).decoder(options)
        return corpus_scorer(decoder, data, self.paths, self._normalizer())
