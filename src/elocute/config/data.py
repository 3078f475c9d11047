"""The sections that say what a model is fed: data, features, augmentation and tokens."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from elocute.config.section import (
    Amount,
    Count,
    Location,
    OneOrMore,
    Positive,
    Probability,
    Section,
    Share,
    Size,
)
from elocute.errors import ElocuteError

Speed = Annotated[float, Field(ge=0.25, le=4)]
Decibels = Annotated[float, Field(ge=-100, le=200)]


class DataConfig(Section):
    train: Annotated[list[Location], OneOrMore] = []
    """The training corpus, or a list of them: files, folders or patterns."""
    valid: Annotated[list[Location], OneOrMore] = []
    """Validation corpora. Without any, `valid_share` of the training data is held out."""
    valid_share: Share = 0.05
    """Held out as whole speakers where there are enough of them. 0 trains on everything."""
    weights: Annotated[list[Positive], OneOrMore] = []
    """Each training corpus's share of the utterances drawn. If empty, as their sizes."""
    root: Location | None = None
    """Where relative audio paths are looked for first."""
    allow_commands: bool = False
    """Run the shell commands in a Kaldi `wav.scp`."""
    open_first: Count = 20_000
    """Audio files opened before training. Past these, a listed duration is believed."""
    lowercase: bool = False
    """Lower-case the transcripts, for training and for error rates."""
    strip_punctuation: bool = False
    """Remove punctuation likewise, except apostrophes within words."""
    batch_size: Size | None = None
    """Examples in the global batch. If null, `batch_seconds` decides; for text, 32."""
    batch_seconds: Positive = 200
    """Seconds of audio, padding included, in the global batch."""
    valid_batch_size: Size | None = None
    """Examples scored at a time. If null, 64 texts, or 100 s of audio (on a GPU, 200)."""
    buckets: Size = 8
    """A batch is drawn from one of this many groups of similar length; 1 is a plain shuffle."""
    chunk_size: Size | None = None
    """Fill each batch with chunks of this size from any buckets, and drop an epoch's remainder."""
    min_seconds: Amount = 0.1
    """Shorter utterances are left out of training, with a warning."""
    max_seconds: Positive = 40
    """Longer utterances are left out of training, with a warning."""
    max_length: Annotated[Size, Field(ge=8)] = 128
    """Text: the most tokens in a row, special ones included."""
    shuffle: bool = True
    """If false, every epoch takes the examples in the order given."""
    workers: Count | None = None
    """Processes that load batches. If null: none on a CPU, up to 8 beside a GPU."""
    cache: bool = False
    """Keep features on disk, from before SpecAugment."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.weights and len(self.weights) != len(self.train):
            raise ValueError(
                f"there are {len(self.weights)} weights for {len(self.train)} training corpora"
            )
        if self.chunk_size and (not self.batch_size or self.batch_size % self.chunk_size):
            raise ValueError(f"batch_size must be a multiple of chunk_size ({self.chunk_size})")
        return self

    def training_paths(self) -> list[Path]:
        if not self.train:
            raise ElocuteError("there is no training data; add data.train=PATH to the command")
        return self.train

    def scored_paths(self, given: list[Path]) -> list[Path]:
        """Those given, or else `valid`. None at all means the part of `train` that is held out."""
        if not (given or self.valid or (self.train and self.valid_share)):
            raise ElocuteError("the run has no validation data; give --data")
        return given or self.valid


class FeaturesConfig(Section):
    kind: Literal["kaldi", "mlperf", "tfasr", "wav2vec2"] = "kaldi"
    """Whose log-mel filterbank is used, or the pretrained encoder that `model.init` names."""
    sample_rate: Annotated[int, Field(ge=4000, le=192_000)] = 16_000
    """Audio is resampled to this."""
    mel_bins: Annotated[int, Field(ge=7, le=256)] = 80
    """Bins of the filterbank."""
    trim_silence: bool = False
    """Cut off what is 60 dB below the loudest part, at either end."""
    on_cpu: bool = False
    """Compute the filterbank on the CPU, even beside a GPU."""
    trainable: bool = False
    """`wav2vec2`: train its transformer too."""
    window_ms: Annotated[float, Field(ge=1, le=1000)] = 25
    """`mlperf`, `tfasr`: a frame's length."""
    hop_ms: Annotated[float, Field(ge=1, le=1000)] = 10
    """`mlperf`, `tfasr`: the distance between frames."""
    fft_size: Size | None = None
    """`mlperf`, `tfasr`: if null, the least power of two that holds a frame."""
    preemphasis: Share = 0.97
    """`mlperf`, `tfasr`: how much of the sample before is taken from each."""
    dither: Amount = 0.0
    """`mlperf`: deviation of the noise that is added."""
    normalize_peak: bool = True
    """`tfasr`: scale each utterance to a peak of 1."""
    spectrum: Literal["log_mel", "spectrogram", "mfcc"] = "log_mel"
    """`tfasr`: what a frame holds."""

    @model_validator(mode="after")
    def _frame_fits(self) -> Self:
        if self.fft_size and self.fft_size < int(self.sample_rate * self.window_ms / 1000):
            raise ValueError(f"fft_size ({self.fft_size}) is less than a frame; raise it")
        return self


class AugmentConfig(Section):
    speeds: Annotated[list[Speed], OneOrMore] = [0.9, 1.0, 1.1]
    """Each utterance is played at one of these speeds."""
    stretch: tuple[Speed, Speed] | None = None
    """In place of `speeds`: each utterance's length is scaled by a factor from this range."""
    frequency_masks: Count = 2
    """SpecAugment: bands of bins that are masked."""
    frequency_width: Count = 27
    """The most bins in one band."""
    min_frequency_width: Count = 0
    """The fewest."""
    frequency_probability: Probability = 1.0
    """How often an utterance gets bands at all."""
    time_masks: Count = 10
    """SpecAugment: spans of frames that are masked."""
    time_masks_per_frame: Share | None = None
    """If given, an utterance gets this many spans per frame, up to `time_masks`."""
    time_share: Probability = 0.05
    """The longest span, as a share of the utterance."""
    time_width: Count | None = None
    """If given, spans are drawn up to this many frames, and then cut to `time_share`."""
    min_time_width: Count = 0
    """The fewest frames in one span."""
    time_probability: Probability = 1.0
    """How often an utterance gets spans at all."""
    noise: Annotated[list[Location], OneOrMore] = []
    """Folders of recordings to mix in."""
    noise_probability: Probability = 0.5
    """How often."""
    noise_snr_db: tuple[Decibels, Decibels] = (5, 20)
    """The range of the speech's level above the noise's."""
    reverb: Annotated[list[Location], OneOrMore] = []
    """Folders of room impulse responses."""
    reverb_probability: Probability = 0.5
    """How often one is applied."""

    @property
    def speed_range(self) -> tuple[float, float]:
        speeds = [1 / x for x in self.stretch] if self.stretch else self.speeds or [1.0]
        return min(speeds), max(speeds)


class TokenizerConfig(Section):
    kind: Literal["unigram", "bpe", "characters"] = "unigram"
    """What is trained on the transcripts: one of SentencePiece's two models, or characters."""
    vocab_size: Annotated[Size, Field(ge=4, le=2**22)] = 512
    """An upper limit on word pieces, blank included. Characters are never limited."""
    path: Location | None = None
    """A SentencePiece model, a run's `tokenizer.json` or a `vocab.txt`, to use as it is."""
    lowercase: bool = True
    """Text: lower-case it first, and for WordPiece strip its accents."""
    alphabet: Annotated[str, Field(min_length=1)] | None = None
    """The characters, in order, to use in place of training a tokenizer. Others are left out."""
    inherit: bool | Literal["auto"] = "auto"
    """Keep the tokenizer of `model.init`. `auto` does if it can write all the training text."""
