"""A checked list of examples that lives on disk; memory holds a few bytes for each."""

import copy
import functools
import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

from elocute.data.config import AudioDataConfig
from elocute.data.corpus.index.building import CachedIndex, memoize
from elocute.data.corpus.index.stored import name_checksum
from elocute.data.corpus.problems import by_cause, report_problems
from elocute.data.corpus.readers.entries import TEXT_KEYS, ReadOptions
from elocute.data.corpus.splitting import expect_some, held_out, held_out_of_each, indices_by_value
from elocute.data.example import Example
from elocute.data.normalizing import TextRules
from elocute.io.urls import path_or_url
from elocute.runtime.credentials import redact
from elocute.runtime.errors import DataUnavailable, ElocuteError
from elocute.runtime.messages import counted, log
from elocute.runtime.workers import map_on_all_cores

Result = TypeVar("Result")
_MAX_REPEATS = 1000
_MANY_EXAMPLES = 2**14  # with fewer, a pass over the texts is too quick to share out or to keep


def _stretched(indices: np.ndarray, count: int) -> np.ndarray:
    """`count` of them, each repeated about equally often."""
    return indices[np.arange(count) * len(indices) // count] if len(indices) else indices


def _short_names(paths: list[Path]) -> list[str]:
    """The ends of the paths, with as many folders as it takes to tell them apart."""
    parts = [redact(str(path)).partition("?")[0].split("/") for path in paths]
    distinct = len(set(map(tuple, parts)))
    length = 1
    while len({tuple(x[-length:]) for x in parts}) < distinct:
        length += 1
    return ["/".join(x[-length:]) for x in parts]


class Corpus:
    def __init__(
        self,
        paths: Iterable[Path],
        config: AudioDataConfig | None = None,
        text_keys: tuple[str, ...] = TEXT_KEYS,
        use: str = "test",
        is_strict: bool = True,
    ) -> None:
        """`use` is train, valid, test or any, and picks among the splits of a folder that has some.

        If not `is_strict`, it is for the caller to look at `problems` and `warnings`.
        """
        self.paths = paths = list(map(path_or_url, paths))
        self.source_names = _short_names(paths)
        self.config = config = config or AudioDataConfig()
        self._source_languages = list(map(config.language_of, paths))
        options = ReadOptions.of(config, text_keys, use)
        self._has_labels = options.wants_labels
        self._rules = config.rules(for_labels=self._has_labels)
        self._cached = [CachedIndex(path, options, config.open_first, is_strict) for path in paths]
        self._indexes = [cached.open() for cached in self._cached]
        self._starts = np.cumsum([0, *(len(index.rows) for index in self._indexes)])
        self._chosen = np.arange(self._starts[-1])
        summaries = [index.summary for index in self._indexes]
        self.formats = sum((x.formats for x in summaries), Counter())  # of rate and channels
        self.problems = [problem for x in summaries for problem in x.problems]
        self.warnings = list(dict.fromkeys(warning for x in summaries for warning in x.warnings))
        if not is_strict:
            return
        for warning in by_cause(self.warnings):
            log.warning("%s", warning)
        for index in self._indexes:
            report_problems(index.summary.problems, len(index.rows), config.skip_broken)
        if not len(self):
            names = ", ".join(map(str, paths))
            raise ElocuteError(f"{names}: no utterances are listed")

    def column(self, name: str) -> np.ndarray:
        """One field of each example's row in its index."""
        return np.concatenate([index.rows[name] for index in self._indexes])[self._chosen]

    @functools.cached_property
    def seconds(self) -> np.ndarray:
        return self.column("seconds")

    @property
    def sources(self) -> np.ndarray:
        """Each example's corpus, as an index into `paths` and `source_names`."""
        return self._starts.searchsorted(self._chosen, "right") - 1

    def _numbered_languages(self) -> tuple[list[str], np.ndarray]:
        """Some codes, of which the first is empty, and each example's index into them."""
        indexes = self._indexes if self.config.row_languages else []
        of_rows = {code for index in indexes for code in index.summary.languages}
        codes = sorted({"", *of_rows, *filter(None, self._source_languages)})
        numbers = np.array([codes.index(x or "") for x in self._source_languages], int)
        numbers = numbers[self.sources]
        checksums = self.column("language")
        for code in of_rows:
            numbers[checksums == name_checksum(code)] = codes.index(code)
        return codes, numbers

    @functools.cached_property
    def languages(self) -> np.ndarray:
        """Each example's language code: its row's, or else its corpus's, or else an empty one."""
        codes, numbers = self._numbered_languages()
        return np.array(codes, object)[numbers]

    def _strata(self) -> np.ndarray:
        """A number for each example, which those of one corpus and one language share."""
        codes, numbers = self._numbered_languages()
        return self.sources * len(codes) + numbers

    def __len__(self) -> int:
        return len(self._chosen)

    def _as_written(self, source: int, row: int) -> Example:
        index = self._indexes[source]
        if example := index.example(row):
            return example
        log.warning("the index %s is damaged, and is made anew", self._cached[source].path)
        rebuilt = self._cached[source].build()
        if rebuilt.summary.digest != index.summary.digest or not (example := rebuilt.example(row)):
            raise DataUnavailable("the corpus has changed since this job began")
        self._indexes[source] = rebuilt
        return example

    def __getitem__(self, index: int) -> Example:
        place = int(self._chosen[index])
        source = int(self._starts.searchsorted(place, "right")) - 1
        example = self._as_written(source, place - int(self._starts[source]))
        of_row = example.language if self.config.row_languages else None
        language = of_row or self._source_languages[source]
        text = self._rules(example.text, language)
        if (text, language) == (example.text, example.language):
            return example
        return example._replace(text=text, language=language)

    def __iter__(self) -> Iterator[Example]:
        for index in range(len(self)):
            yield self[index]
            if (index + 1) % _MANY_EXAMPLES == 0:
                for source in self._indexes:
                    source.release()

    def __str__(self) -> str:
        minutes = float(self.seconds.sum(dtype=np.float64)) / 60
        length = f"{minutes:.1f} min" if minutes < 120 else f"{minutes / 60:,.1f} h"
        return f"{counted(len(self), 'utterances')}, {length}"

    def select(self, chosen: np.ndarray | slice) -> "Corpus":
        """The examples at some indices, or under a mask."""
        subset = copy.copy(self)
        subset._chosen = self._chosen[chosen]
        for derived in ("seconds", "languages", "_identity"):
            vars(subset).pop(derived, None)
        return subset

    def sample(self, most: int) -> "Corpus":
        """Up to `most` examples, spread evenly."""
        return self.select(np.linspace(0, len(self) - 1, min(most, len(self))).astype(np.int64))

    def sample_of_each(self, most: int | None) -> "Corpus":
        """Up to `most` examples, shared equally by the corpora and languages, one at least each."""
        if not most or len(self) <= most:
            return self
        strata = sorted(indices_by_value(self._strata()), key=len)
        chosen: list[int] = []
        for done, indices in enumerate(strata):
            share = max((most - len(chosen)) // (len(strata) - done), 1)
            chosen += _stretched(indices, min(share, len(indices))).tolist()
        return self.select(np.sort(chosen))

    def as_written(self) -> "Corpus":
        """With texts that are not normalised."""
        plain = self.select(slice(None))
        plain._rules = TextRules()
        return plain

    def with_config(self, config: AudioDataConfig) -> "Corpus":
        """The same examples with other text rules and languages. Files must be read alike."""
        corpus = self.select(slice(None))
        corpus.config = config
        corpus._source_languages = list(map(config.language_of, self.paths))
        corpus._rules = config.rules(for_labels=self._has_labels)
        return corpus

    def split(self, fraction: float, most: int | None = None) -> tuple["Corpus", "Corpus"]:
        """The rest, and about `fraction` held out, or about `most` examples if that is fewer."""
        speakers = self.column("speaker")
        if self.config.valid_per_corpus:
            chosen = held_out_of_each(self._strata(), speakers, fraction, most)
        else:
            chosen = held_out(speakers, fraction, most)
        return self.select(~chosen), self.select(chosen)

    def balanced(self) -> np.ndarray:
        """An epoch's indices, under the config's `weights` or else its `temperature`."""
        if self.config.weights:
            return self.weighted(self.config.weights)
        strata = indices_by_value(self._strata())
        seconds = np.array([self.seconds[indices].sum(dtype=float) for indices in strata])
        repeats = (seconds.max() / seconds) ** (1 - 1 / self.config.temperature)
        counts = np.round(repeats * [len(indices) for indices in strata]).astype(int)
        return np.concatenate(list(map(_stretched, strata, counts)))

    def weighted(self, weights: list[float]) -> np.ndarray:
        """Indices in which each source has its weight. None is left out, so some are repeated."""
        source_of = self.sources
        by_source = [np.flatnonzero(source_of == i) for i in range(len(weights))]
        sources = list(zip(by_source, weights, strict=True))
        total = max(len(indices) / weight for indices, weight in sources)
        if total * sum(weights) > _MAX_REPEATS * len(self):
            raise ElocuteError(
                f"data.weights would make an epoch over {_MAX_REPEATS:,} times the data; raise "
                "the largest corpus's weight"
            )
        return np.concatenate([_stretched(x, round(total * weight)) for x, weight in sources])

    def repeats(self) -> np.ndarray:
        """How often each example has come just before, as `weighted` repeats them."""
        positions = np.arange(len(self))
        is_first = np.diff(self._chosen, prepend=-1) != 0
        return positions - np.maximum.accumulate(np.where(is_first, positions, 0))

    @functools.cached_property
    def _identity(self) -> object:
        digests = [index.summary.digest for index in self._indexes]
        languages = self.config.row_languages, self._source_languages
        return digests, self._rules, languages, hashlib.sha256(self._chosen.tobytes()).hexdigest()

    def memoize(self, key: object, compute: Callable[[], bytes]) -> bytes:
        """`key` stands for all that the result depends on, apart from these examples."""
        if len(self) < _MANY_EXAMPLES:
            return compute()
        return memoize((key, self._identity), compute)

    def map_texts(self, work: Callable[[list[str]], Result]) -> Iterator[Result]:
        """The results for one run of texts after another, worked out on all cores."""

        def on_run(start: int) -> Result:
            return work([x.text for x in self.select(slice(start, start + _MANY_EXAMPLES))])

        return map_on_all_cores(on_run, range(0, len(self), _MANY_EXAMPLES))

    def tally(self, key: object, items_in: Callable[[str], Iterable[str]]) -> Counter[str]:
        """How often each item occurs in the texts, such as each character."""

        def count(texts: list[str]) -> Counter[str]:
            return Counter(item for text in texts for item in items_in(text))

        def compute() -> bytes:
            total: Counter[str] = Counter()
            for counts in self.map_texts(count):
                total.update(counts)
            return json.dumps(total).encode()

        return Counter(json.loads(self.memoize(("tally", key), compute)))

    def fingerprint(self) -> str:
        """Changes with the transcripts, their order or the audio's lengths, but not with paths."""

        def checksums(texts: list[str]) -> bytes:
            return np.array([zlib.crc32(text.encode()) for text in texts], np.uint32).tobytes()

        def compute() -> bytes:
            texts = b"".join(self.map_texts(checksums))
            return hashlib.sha256(self.seconds.tobytes() + texts).digest()

        return self.memoize("fingerprint", compute).hex()


def read_corpora(
    config: AudioDataConfig, text_keys: tuple[str, ...] = TEXT_KEYS, opened: Corpus | None = None
) -> tuple[Corpus, Corpus]:
    """The training set, and the validation set, which may be empty.

    `opened` is the whole training corpus, if the caller has opened it already.
    """
    if opened is None:
        corpus = Corpus(config.training_paths(), config, text_keys, "train")
    else:
        corpus = opened.with_config(config)
    if config.valid:
        valid = Corpus(config.valid, config, text_keys, "valid")
    else:
        corpus, valid = corpus.split(config.valid_fraction, config.valid_max)
    return corpus, valid.sample_of_each(config.valid_sample)


def read_scored(
    config: AudioDataConfig, paths: list[Path], text_keys: tuple[str, ...] = TEXT_KEYS
) -> Corpus:
    """The corpus at `paths` or, without any, the run's validation set."""
    if paths:
        return Corpus(paths, config, text_keys, "test")
    if scored := config.scored_paths(paths):
        return Corpus(scored, config, text_keys, "valid").sample_of_each(config.valid_sample)
    _, valid = read_corpora(config, text_keys)
    return expect_some(valid)
