"""How a recogniser decodes. Each option is declared here, and nowhere else.

A field and its docstring give a keyword of the Python functions and a flag of the commands. A field
of `DecodeConfig` is also a key of the config. This module imports no torch, so that a command can
show its flags and check them at once.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from elocute.config.marks import Needs
from elocute.config.section import Amount, Number, OneOrMore, Positive, Section, Size, replace_keys

DecodeOptions = dict[str, Any]
"""Any of the fields of `DecodeRequest`, as in `DecodeOptions(beam=8)`. They are keyword arguments
wherever it says `**decoding`. An option that is missing, or None, has the run's value."""


@dataclass(frozen=True)
class Metavar:
    """What stands for a flag's value in `--help`."""

    name: str


class DecodeConfig(Section):
    """The keys under `decode`."""

    model_config = ConfigDict(use_attribute_docstrings=True)  # for the commands' flags

    head: Annotated[str | None, Metavar("KIND")] = None
    """Which head decodes, such as an auxiliary `ctc`. By default, `model.head`."""
    max_tokens: Size | None = None
    """Decoding ends after this many tokens of an utterance."""
    beam: Annotated[int, Field(ge=1, le=256)] = 1
    """Hypotheses kept by the search. 1 is greedy."""
    hot_words: Annotated[list[str], OneOrMore] = []
    """Words and phrases that a search favours. One may end in its own bonus: `marie :3`."""
    hot_word_bonus: Annotated[Amount, Needs("hot_words")] = 2.0
    """Log-probability added for each token of a hot word."""
    latency_ms: Size | None = None
    """The length of the chunks that a Nemotron model hears, such as 160. It must be one that the
    model was trained for. By default, the first of those."""
    whole_seconds: Positive = 40
    """Longer audio is cut at its pauses, and decoded segment by segment."""
    segment_seconds: Annotated[Positive, Field(ge=1)] = 15
    """The longest segment that long audio is cut into."""
    vad: bool = True
    """A voice activity detector finds the pauses of long audio, and what is not speech is left out.
    Without it, loudness finds them."""
    language: Annotated[str | None, Metavar("CODE")] = None
    """What is spoken, as Whisper's code (`fr`), MMS's (`fra`) or Nemotron's (`fr-CA`). By default
    Whisper takes `model.head.language`, or else detects it."""
    translate: bool = False
    """Whisper writes English, whatever is spoken."""
    prompt: str | None = None
    """Text that Whisper takes as having come just before. It suggests names and a style."""
    guards: bool = True
    """An attention head writes nothing where nobody speaks, decodes a clip again in halves where it
    repeats itself, and hears a much quieter speaker amplified."""


class DecodeRequest(DecodeConfig):
    """Every option of a request: the keys under `decode`, and these, which no run stores."""

    model_config = ConfigDict(defer_build=False)  # its first uses may be in several threads at once

    lm: Annotated[Path | None, Metavar("FILE")] = None
    """The ARPA file of an n-gram model to fuse. It implies a beam search, unless `beam` is 1."""
    lm_weight: Amount | None = None
    """The n-gram model's weight. By default it is tuned on the run's validation data, if any."""
    lm_bonus: Number | None = None
    """What each word earns beside the n-gram model. By default it follows the weight."""
    rescore: Annotated[Any, Metavar("RUN")] = None
    """A pretrained text model that re-ranks each beam."""
    rescore_weight: Amount | None = None
    """The rescoring model's weight. By default it is tuned on the run's validation data."""


def check_options(options: Mapping[str, Any]) -> DecodeOptions:
    """Those that are not None, each as its field's type."""
    if unknown := options.keys() - DecodeRequest.model_fields.keys():
        raise TypeError(f"there is no argument {min(unknown)!r}")
    request = replace_keys(DecodeRequest(), **options)
    return {key: getattr(request, key) for key, value in options.items() if value is not None}
