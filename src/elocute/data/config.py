"""The sections that say what a model is fed: its data, and how audio is augmented."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from elocute.config.marks import COMMON, CONSENT, ORDER, Needs, unless, unset
from elocute.config.section import (
    Amount,
    Count,
    Fraction,
    Location,
    OneOrMore,
    Positive,
    Probability,
    Section,
    Size,
    nested,
)
from elocute.data.languages import language_code
from elocute.data.normalizing import TextRules
from elocute.data.split_names import training_texts
from elocute.runtime.errors import ElocuteError

Speed = Annotated[float, Field(ge=0.25, le=4)]
Decibels = Annotated[float, Field(ge=-100, le=200)]


class DataConfig(Section):
    """The keys under `data` that every task has."""

    train: Annotated[list[Location], OneOrMore, COMMON] = []
    """The training corpus, or a list of them: files, folders or patterns."""
    valid: Annotated[list[Location], OneOrMore, COMMON] = []
    """Validation corpora. Without any, `valid_fraction` of the training data is held out."""
    valid_fraction: Annotated[Fraction, unset("valid")] = 0.05
    """Held out as whole speakers or documents if there are enough. 0 trains on everything."""
    valid_max: Annotated[Size | None, unset("valid")] = 5000
    """No more than about this many examples are held out, however large the corpus."""
    skip_other_splits: bool = True
    """If a folder or a pattern has a training set beside others, such as `train/` and `test/`,
    train on that set alone."""
    batch_size: Annotated[Size | None, ORDER, COMMON] = None
    """Examples in the global batch. If null, 32; for audio, `batch_seconds` decides."""
    valid_batch_size: Size | None = None
    """Examples scored at a time. If null, 64; for audio, as many as suit the device."""
    chunk_size: Annotated[Size | None, ORDER] = None
    """Fill each batch with chunks of this size from any buckets, and drop an epoch's remainder."""
    shuffle: Annotated[bool, ORDER] = True
    """If false, every epoch takes the examples in the order given."""

    @model_validator(mode="after")
    def _chunks_fill_a_batch(self) -> Self:
        if self.chunk_size and (not self.batch_size or self.batch_size % self.chunk_size):
            raise ValueError(f"batch_size must be a multiple of chunk_size ({self.chunk_size})")
        return self

    def given_training_paths(self) -> list[Path]:
        if not self.train:
            raise ElocuteError("there is no training data; add data.train=PATH to the command")
        return self.train

    def training_paths(self, opens_folders: bool = False) -> list[Path]:
        """Without other splits that a pattern matches or, with `opens_folders`, a folder has."""
        given = self.given_training_paths()
        if not self.skip_other_splits:
            return given
        return [file for path in given for file in training_texts(path, opens_folders)]

    @property
    def has_validation(self) -> bool:
        return bool(self.valid or (self.train and self.valid_fraction))

    def scored_paths(self, given: list[Path]) -> list[Path]:
        """Those given, or else `valid`. An empty list means the held-out part of `train`."""
        if not (given or self.has_validation):
            raise ElocuteError("the run has no validation data; give --data")
        return given or self.valid


Names = Annotated[list[str], OneOrMore]


class ColumnsConfig(Section):
    """Columns, or keys of a manifest, that do not have a usual name. Of a list, the first that a
    corpus has is taken. A name with dots, as `data.audio`, reaches into nested objects."""

    audio: Names = []
    """The recording, or its path."""
    text: Names = []
    """The transcript."""
    speaker: Names = []
    """Who speaks."""
    start: Names = []
    """Where in the recording the utterance starts."""
    end: Names = []
    """Where it ends."""
    duration: Names = []
    """How long it lasts, in seconds."""
    channel: Names = []
    """Which channel it is on, counted from 0."""
    language: Names = []
    """What language is spoken."""
    ignore: Names = []
    """Columns that are not to be read, whatever their names."""


class AudioDataConfig(DataConfig):
    general: Annotated[list[Location], OneOrMore] = []
    """Recordings, with or without text, that a fine-tuned model must stay good at."""
    languages: Annotated[list[str | None], OneOrMore, ORDER] = []
    """What is spoken in each training corpus, or one language for all, as `de` or `German`. A
    row's `language` overrules it. Fine-tuning Whisper detects those that are not given."""
    row_languages: Annotated[bool, ORDER] = True
    """If false, the languages that a corpus gives its own rows are not used."""
    valid_per_corpus: Annotated[bool, ORDER, unset("valid")] = True
    """Hold out `valid_fraction` of each corpus and language. If false, of all of them together."""
    valid_sample: Annotated[Size | None, ORDER] = None
    """Validation takes at most this many of its utterances, as many of each corpus and language."""
    weights: Annotated[list[Positive], OneOrMore, ORDER] = []
    """How much of an epoch each training corpus makes up. If empty, as their sizes."""
    temperature: Annotated[float, Field(ge=1, le=100), ORDER, unset("weights")] = 1
    """Above 1, smaller corpora and languages are repeated: each one's share of an epoch goes as
    its hours to the power of 1 / temperature."""
    root: Location | None = None
    """Where relative audio paths are looked for first."""
    format: str | None = None
    """The reader to use, such as `stm` or `table`, if the format is guessed wrongly."""
    columns: ColumnsConfig = nested()
    time_unit: Literal["auto", "seconds", "milliseconds", "samples"] = "auto"
    """Of a manifest's starts and ends. `auto` is seconds, unless its durations show otherwise."""
    suffix: str | None = None
    """What the transcripts beside the recordings end in, as `.en.vtt`, if there is a choice."""
    tiers: Names = []
    """The tiers to read of TextGrid and ELAN files. A name may hold `*`."""
    allow_commands: Annotated[bool, CONSENT] = False
    """Run the shell commands in a Kaldi `wav.scp` or in Lhotse's cuts."""
    skip_broken: bool = False
    """Leave out broken lines and missing or undecodable files, if they are under a tenth."""
    open_first: Count = 20_000
    """Audio files that are opened before training. After these, durations come from the manifest
    and are not checked."""
    lowercase: bool = False
    """Lower-case the transcripts, for training and for error rates."""
    strip_punctuation: bool = False
    """Remove punctuation from the transcripts, except apostrophes within words."""
    language: str | None = None
    """The language by which all transcripts are lower-cased, if not each utterance's own. It
    matters for `tr` and `az`."""
    drop_tags: bool = True
    """Leave tags such as `[noise]` and `<unk>` out, of training and of error rates."""
    batch_seconds: Annotated[Positive, ORDER, unset("batch_size")] = 200
    """Seconds of audio, padding included, in the global batch."""
    buckets: Annotated[Size, ORDER, Needs("shuffle")] = 8
    """A batch is drawn from one of this many groups of similar length; 1 is a plain shuffle."""
    in_order: Annotated[bool | Literal["auto"], ORDER, Needs("shuffle"), unset("chunk_size")] = (
        "auto"
    )
    """Read shards block by block, and shuffle within a window. `auto` does for large corpora."""
    window_gb: Annotated[Positive, ORDER, Needs("in_order")] = 2
    """The size of that window."""
    min_seconds: Amount = 0.1
    """Shorter utterances are left out of training, with a warning."""
    max_seconds: Positive = 40
    """Longer utterances are left out of training, with a warning."""
    workers: Count | None = None
    """Processes that load batches. If null: none on a CPU, up to 8 beside a GPU."""
    cache: Annotated[bool, unless("features.trainable", True)] = False
    """Keep features on disk, from before SpecAugment."""

    @model_validator(mode="after")
    def _a_weight_for_each_corpus(self) -> Self:
        if self.weights and len(self.weights) != len(self.train):
            raise ValueError(
                f"there are {len(self.weights)} weights for {len(self.train)} training corpora"
            )
        return self

    @model_validator(mode="after")
    def _a_language_for_each_corpus(self) -> Self:
        if self.train and len(self.languages) not in (0, 1, len(self.train)):
            raise ValueError(
                f"there are {len(self.languages)} languages for {len(self.train)} training "
                "corpora; give one for each, or one for all. A corpus of several languages needs "
                "a `language` column"
            )
        return self

    @property
    def only_language(self) -> str | None:
        """The language of every training corpus, if `languages` gives them all the same."""
        codes = set(map(language_code, self.languages))
        return codes.pop() if len(codes) == 1 else None

    def language_of(self, path: Path) -> str | None:
        """Of a corpus in `train`, or in a `valid` that lists as many. One language serves both."""
        for paths in (self.train, self.valid):
            if path in paths and len(paths) == len(self.languages):
                return language_code(self.languages[paths.index(path)])
        return self.only_language if path in (*self.train, *self.valid) else None

    @property
    def is_balanced(self) -> bool:
        return bool(self.weights) or self.temperature > 1

    def training_paths(self, opens_folders: bool = False) -> list[Path]:
        return self.given_training_paths()  # its readers pick the split, as they know the layout

    def rules(self, for_labels: bool = False) -> TextRules:
        drop_tags = self.drop_tags and not for_labels
        return TextRules(
            self.lowercase, self.strip_punctuation, drop_tags, self.language, self.only_language
        )


class AugmentConfig(Section):
    speeds: Annotated[list[Speed], OneOrMore, unset("stretch")] = [0.9, 1.0, 1.1]
    """Each utterance is played at one of these speeds."""
    stretch: tuple[Speed, Speed] | None = None
    """In place of `speeds`: each utterance's length is scaled by a factor from this range."""
    frequency_masks: Count = 2
    """SpecAugment: bands of bins that are masked."""
    frequency_width: Count = 27
    """The most bins in one band."""
    min_frequency_width: Count = 0
    """The fewest bins in one band."""
    frequency_probability: Probability = 1.0
    """How often an utterance gets bands at all."""
    time_masks: Count = 10
    """SpecAugment: spans of frames that are masked."""
    time_masks_per_frame: Fraction | None = None
    """If given, an utterance gets this many spans per frame, up to `time_masks`."""
    time_fraction: Probability = 0.05
    """The longest span, as a fraction of the utterance."""
    time_width: Count | None = None
    """If given, spans are drawn up to this many frames, and then cut to `time_fraction`."""
    min_time_width: Count = 0
    """The fewest frames in one span."""
    time_probability: Probability = 1.0
    """How often an utterance gets spans at all."""
    noise: Annotated[list[Location], OneOrMore] = []
    """Folders of recordings to mix in."""
    noise_probability: Annotated[Probability, Needs("noise")] = 0.5
    """How often one is mixed in."""
    noise_snr_db: Annotated[tuple[Decibels, Decibels], Needs("noise")] = (5, 20)
    """The range of the speech's level above the noise's."""
    reverb: Annotated[list[Location], OneOrMore] = []
    """Folders of room impulse responses."""
    reverb_probability: Annotated[Probability, Needs("reverb")] = 0.5
    """How often one is applied."""

    @property
    def speed_range(self) -> tuple[float, float]:
        speeds = [1 / x for x in self.stretch] if self.stretch else self.speeds or [1.0]
        return min(speeds), max(speeds)
