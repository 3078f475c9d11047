"""The one way from audio to text, for the commands, the functions and a model's own methods."""

import dataclasses
import threading
import uuid
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Self, TypeVar

from elocute.config.section import replace_keys
from elocute.data.cache.keys import fresh_stamp
from elocute.data.config import AudioDataConfig
from elocute.data.example import clean_text
from elocute.data.tokenizers.base import Tokenizer
from elocute.io.paths import expand_home
from elocute.runtime.errors import ElocuteError
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.words import WordTimer
from elocute.speech.heads.base import Head
from elocute.speech.model import SpeechModel
from elocute.speech.search.fusion import Weights
from elocute.speech.search.hot_words import HotWords, phrase_and_bonus
from elocute.speech.search.options import DecodeConfig, DecodeOptions, check_options
from elocute.speech.search.spellings import Recaser, forms_of, spelt_phrases
from elocute.task.origin import expect_method, origin_of

Value = TypeVar("Value")
_MOST_CACHED = 8
_MANY_HOT_WORDS = 100  # fewer are quick to make again, and would push n-grams out of the cache
_BEAM_FOR_HOT_WORDS = 4
_BEAM_FOR_RESCORING = 8


class Cache:
    """Keeps what is slow to make, such as an n-gram model's tables, from request to request.

    Each value is made once, however many threads ask. Those used longest ago are dropped.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[Hashable, tuple[threading.Lock, list[Any]]] = {}

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        """A copy of a model starts with an empty one."""
        return type(self), ()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        with self._lock:
            making, made = self._entries.pop(key, (threading.Lock(), []))
            self._entries[key] = making, made
            if len(self._entries) > _MOST_CACHED:
                del self._entries[next(iter(self._entries))]
        with making:  # only those who want this value wait for it
            if not made:
                made.append(make())
        return made[0]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()


def _beam(config: DecodeConfig, head: Head, options: DecodeOptions, nbest: int) -> int:
    """Some options need a beam, and so take the place of a greedy search."""
    if config.beam > 1:
        beam = config.beam
    elif "rescore" in options:
        beam = _BEAM_FOR_RESCORING
    elif "lm" in options and "beam" not in options:
        beam = head.lm_beam
    elif config.hot_words:
        beam = _BEAM_FOR_HOT_WORDS
    else:
        beam = 1
    return max(beam, nbest, 2) if nbest else beam


@dataclasses.dataclass(frozen=True)
class Transcriber:
    """Decodes with one model, under the options that each request brings.

    Any number of threads may use it at once. It changes nothing in the model, which has to be in
    eval mode, and draws no random numbers. All that requests share is in `cache`.
    """

    model: SpeechModel
    head_of: Callable[[str | None], Head]
    tokenizer: Tokenizer
    normalize_text: Callable[[str], str]
    """Writes a hot word as the model was taught to write."""
    defaults: DecodeConfig
    cache: Cache
    data: AudioDataConfig | None = None
    """Its validation data tunes a language model's weight. By default it is the run's."""

    def decoder(
        self, options: Mapping[str, Any], *, words: bool = True, nbest: int = 0
    ) -> ClipDecoder:
        """What the options come to. It times `words`, and has a beam that can give `nbest`."""
        options = check_options(options)
        if "lm" not in options and ("lm_weight" in options or "lm_bonus" in options):
            raise ElocuteError("--lm-weight and --lm-bonus need --lm FILE")
        if "rescore" not in options and "rescore_weight" in options:
            raise ElocuteError("--rescore-weight needs --rescore RUN")
        keys = {key: value for key, value in options.items() if key in DecodeConfig.model_fields}
        config = self.defaults.model_copy(update=keys)
        head = self.head_of(config.head)
        config = replace_keys(config, beam=_beam(config, head, options, nbest))
        if config.language == self.tokenizer.language:  # the model was loaded for that one
            config = config.model_copy(update={"language": None})
        head.check_options(config)
        timer = self.cache.get("words", lambda: WordTimer(self.tokenizer, self.model.frame_seconds))
        hot_words, recaser = self._hot_words(config)
        model = self.model.at_latency(config.latency_ms)
        decoder = ClipDecoder(model, head, self.tokenizer, config, hot_words, recaser, timer, words)
        if "lm" in options:
            decoder = self._with_ngrams(decoder, options)
        if "rescore" in options:
            decoder = self._with_rescoring(decoder, options)
        return decoder

    def vary(
        self, usual: ClipDecoder, options: Mapping[str, Any], *, words: bool = True
    ) -> ClipDecoder:
        """`usual` under some other keys of `decode`. Its language models are not tuned again."""
        decoder = dataclasses.replace(self, defaults=usual.config).decoder(options, words=words)
        kept = ("scorer", "lm_weights", "rescorer", "rescore_weight")
        return dataclasses.replace(decoder, **{name: getattr(usual, name) for name in kept})

    def can_write(self, hot_word: str) -> bool:
        """Whether the model has its letters."""
        phrase = clean_text(phrase_and_bonus(hot_word, 0)[0])
        return bool(forms_of(self.tokenizer, phrase, self.normalize_text(phrase)))

    def _hot_words(self, config: DecodeConfig) -> tuple[HotWords, Recaser]:
        listed, bonus, device = config.hot_words, config.hot_word_bonus, self.model.device

        def make() -> tuple[HotWords, Recaser]:
            phrases = spelt_phrases(self.tokenizer, listed, bonus, self.normalize_text)
            return HotWords(phrases, len(self.tokenizer), device), Recaser(self.tokenizer, listed)

        if len(listed) < _MANY_HOT_WORDS:
            return make()
        return self.cache.get(("hot words", tuple(listed), bonus, device), make)

    def _tuning_data(self) -> Any:
        return self.data or origin_of(self.model).config.data

    def _with_ngrams(self, decoder: ClipDecoder, options: DecodeOptions) -> ClipDecoder:
        # Plain transcribing does without these, and without the corpus readers that they import.
        from elocute.speech.decode.lm_weights import tune_ngram_weights
        from elocute.speech.search.ngrams.scorers import read_scorer

        file, device = expand_home(options["lm"]), self.model.device
        # Nothing tells whether a pipe or a URL gives what it gave before, so it is read again.
        version = fresh_stamp(str(file.resolve())) if file.is_file() else uuid.uuid4().hex
        scorer = self.cache.get(
            ("n-grams", version, device), lambda: read_scorer(file, self.tokenizer, device)
        )
        usual = decoder.head.lm_weights
        if "lm_weight" not in options:
            data = self._tuning_data()
            usual = self.cache.get(
                ("n-gram weights", version, repr(decoder.config), repr(data)),
                lambda: tune_ngram_weights(decoder, scorer, version, data),
            )
        weight = options.get("lm_weight", usual.weight)
        bonus = options.get("lm_bonus", usual.bonus * weight / usual.weight if weight else 0.0)
        return decoder.with_ngrams(scorer, Weights(weight, bonus))

    def _with_rescoring(self, decoder: ClipDecoder, options: DecodeOptions) -> ClipDecoder:
        from elocute.speech.decode.lm_weights import tune_rescoring_weight

        rescorer = options["rescore"]
        if not callable(rescorer):  # it is a name
            rescorer = origin_of(self.model).load(rescorer, device=str(self.model.device))
        expect_method(rescorer, "pseudo_log_likelihoods", "--rescore", "a pretrained model")
        weight = options.get("rescore_weight")
        if weight is None:
            file = origin_of(self.model).run / "rescoring.json"
            weight = tune_rescoring_weight(decoder, rescorer, file, self._tuning_data())
        return dataclasses.replace(decoder, rescorer=rescorer, rescore_weight=weight)
