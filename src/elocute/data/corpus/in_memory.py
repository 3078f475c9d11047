"""Examples held in memory -> a manifest in the cache, which is read like any other."""

import dataclasses
import hashlib
import itertools
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from elocute.data.audio.samples import hertz_of, wav_bytes
from elocute.data.cache.folder import cache_root, checksum_of, new_entry
from elocute.data.corpus.readers.entries import AUDIO_KEYS
from elocute.data.listing import SUFFIXES
from elocute.io.paths import expand_home
from elocute.io.text import MAX_LINE_CHARACTERS
from elocute.runtime.errors import ElocuteError, gist

_RATE_KEYS = ("sample_rate", "sampling_rate")
_SAMPLE = '{"audio": "a.wav", "text": "hello"}'


@dataclasses.dataclass(frozen=True)
class _AudioCell:
    """From a dataset's Audio column, and so audio whatever the column's name."""

    value: object


def as_corpus(examples: Iterable[object]) -> Path:
    """A manifest with a line for each example, in order. The same examples give the same path."""
    folder = cache_root() / "examples"
    folder.mkdir(parents=True, exist_ok=True)
    checksum = hashlib.sha256()
    # The name is known only at the end. Not in /tmp, which may be memory.
    with tempfile.TemporaryFile(dir=folder) as spool:
        for index, example in enumerate(_examples(examples)):
            try:
                line = _line(example, folder / "audio")
            except ValueError as error:
                raise _refusal(index, str(error)) from None
            checksum.update(line)
            spool.write(line)
        if not spool.tell():
            raise ElocuteError("there are no examples; if they come from a generator, make it anew")
        manifest = folder / f"{checksum.hexdigest()[:32]}.jsonl"
        # Rewriting a sound one would invalidate what is cached from it.
        if checksum_of(manifest) != checksum.hexdigest():
            spool.seek(0)
            with new_entry(manifest) as file:
                shutil.copyfileobj(spool, file)
    return manifest


def _refusal(index: int, reason: str) -> ElocuteError:
    return ElocuteError(f"the example at index {index}: {reason}")


def _is_instance(value: object, module: str, *classes: str) -> bool:
    """Without importing the library: whoever holds one of its objects has done so."""
    library = sys.modules.get(module)
    return any(isinstance(value, getattr(library, name, ())) for name in classes)


def _examples(examples: Any) -> Iterator[object]:
    kind = type(examples).__name__
    if _is_instance(examples, "datasets", "DatasetDict", "IterableDatasetDict"):
        splits = ", ".join(map(str, examples))
        raise ElocuteError(f'the {kind} holds splits ({splits}); choose a split, as data["train"]')
    if _is_instance(examples, "datasets", "Dataset", "IterableDataset"):
        return _dataset_rows(examples)
    if _is_instance(examples, "pandas", "DataFrame"):
        return _frame_rows(examples)
    if isinstance(examples, set | frozenset):
        raise ElocuteError("the examples are a set, whose order changes; give a list")
    if isinstance(examples, str | bytes | os.PathLike) or _fields(examples) is not None:
        raise ElocuteError(f"the examples are a single {kind}; give a list, as [{_SAMPLE}]")
    if isinstance(examples, Iterable):
        return iter(examples)
    if isinstance(examples, Sized) and hasattr(examples, "__getitem__"):  # as torch's Dataset
        return (examples[index] for index in range(len(examples)))
    raise ElocuteError(f"the examples cannot be of type {kind}; give a list, as [{_SAMPLE}]")


def _frame_rows(frame: Any) -> Iterator[dict[str, Any]]:
    pandas = sys.modules["pandas"]
    for row in frame.itertuples(index=False, name=None):
        cells = (None if pandas.isna(cell) is True else cell for cell in row)
        yield dict(zip(frame.columns, cells, strict=True))


def _without_format(dataset: Any) -> Any:
    """The torch and numpy formats round floats, widen integers and cut the NULs off bytes."""
    if _is_instance(dataset, "datasets", "IterableDataset"):
        return dataset.with_format(None)
    form = dataset.format
    if form["type"] == "custom":  # the user's transform
        return dataset
    return dataset.with_format(None, form["columns"], form["output_all_columns"])


def _dataset_rows(dataset: Any) -> Iterator[dict[str, Any]]:
    datasets = sys.modules["datasets"]
    features = dict(dataset.features or {})  # a stream may not know them
    for column, feature in features.items():
        if isinstance(feature, datasets.Audio) and feature.decode:
            dataset = dataset.cast_column(column, datasets.Audio(decode=False))
    for index, row in enumerate(_without_format(dataset)):
        try:
            yield {key: _cell(key, value, features.get(key)) for key, value in row.items()}
        except ValueError as error:
            raise _refusal(index, str(error)) from None


def _cell(column: str, value: Any, feature: Any) -> object:
    if _is_instance(feature, "datasets", "Audio"):
        return _AudioCell(value)
    if _is_instance(feature, "datasets", "ClassLabel") and isinstance(value, int):
        if value < 0:
            raise ValueError(
                f'"{column}" is {value}, which means unlabelled; choose a split that has labels, '
                "or filter out such rows"
            )
        return feature.int2str(value)
    return _with_dtype(value, feature) if _plain(column) in AUDIO_KEYS else value


def _with_dtype(value: Any, feature: Any) -> object:
    """Samples come as Python's ints, and only the feature knows their full scale."""
    if isinstance(value, dict) and isinstance(feature, dict):
        return {key: _with_dtype(part, feature.get(key)) for key, part in value.items()}
    while hasattr(feature, "feature"):
        feature = feature.feature
    dtype = getattr(feature, "dtype", None)
    is_pcm = isinstance(value, list) and dtype in ("int16", "int32")
    return np.array(value, dtype) if is_pcm else value


def _fields(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _plain(key: str) -> str:
    """The key as the corpus readers spell it."""
    return key.strip().lower()


def _line(example: object, folder: Path) -> bytes:
    entry = {"text": example} if isinstance(example, str) else _fields(example)
    if entry is None:
        raise ValueError(
            f"it is of type {type(example).__name__}; give a string, or a dict such as {_SAMPLE}"
        )
    for key in entry:
        if not isinstance(key, str):
            raise ValueError(f"the key {key!r} is not a string; give it a name")
    members = {key: _json_member(key, value) for key, value in _with_paths(entry, folder).items()}
    line = "{" + ", ".join(members.values()) + "}\n"
    if len(line) >= MAX_LINE_CHARACTERS:
        longest = max(members, key=lambda key: len(members[key]))
        raise ValueError(
            f'"{longest}" makes it over {MAX_LINE_CHARACTERS:,} characters long; shorten it or, '
            'if it is audio, name it "audio"'
        )
    return line.encode(errors="backslashreplace")  # a file's name need not be UTF-8


def _json_member(key: str, value: object) -> str:
    try:
        text = json.dumps({key: value}, default=_for_json, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(
            f'"{key}" cannot be stored as JSON ({gist(error)}); convert it or remove it'
        ) from None
    return text.removeprefix("{").removesuffix("}")


def _for_json(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic | Tensor):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if (fields := _fields(value)) is None:
        raise TypeError(f"it holds a value of type {type(value).__name__}")
    return fields


def _holds_audio(key: str, value: object) -> bool:
    """Whether the value is audio itself, and not a path or another column with such a name."""
    if isinstance(value, _AudioCell):
        return True
    if isinstance(value, Mapping) and "array" in value and value.keys() & set(_RATE_KEYS):
        return True
    if _plain(key) not in AUDIO_KEYS:
        return False
    if _plain(key) in ("audio", "wav"):
        return not isinstance(value, str | os.PathLike | None)
    return isinstance(value, bytes | bytearray | memoryview | np.ndarray | Tensor | tuple | Mapping)


def _with_paths(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The entry, with a path wherever it had audio."""
    paths = {}
    held = []
    for key, value in entry.items():
        if _holds_audio(key, value):
            try:
                paths[key] = _audio_path(value, entry, folder)
            except ValueError as error:
                raise ValueError(f'in "{key}", {error}') from None
            held.append(key)
        elif _plain(key) in AUDIO_KEYS and isinstance(value, str | os.PathLike):
            paths[key] = _absolute(value)
    if not held:
        return entry | paths
    # Under the key that the readers prefer, so that a stale path beside the audio cannot win.
    preferred = AUDIO_KEYS[0]
    rest = {key: value for key, value in (entry | paths).items() if _plain(key) != preferred}
    return rest | {preferred: paths[_main_key(held)]}


def _main_key(keys: list[str]) -> str:
    for name, key in itertools.product(AUDIO_KEYS, keys):
        if _plain(key) == name:
            return key
    if len(keys) > 1:
        raise ValueError(f'{" and ".join(keys)} each hold audio; name the one to use "audio"')
    return keys[0]


def _absolute(name: str | os.PathLike[str]) -> str:
    """A path that does not exist is left as it is, since it may be relative to `data.root`."""
    name = os.fsdecode(name)
    path = expand_home(name)
    # Unlike Path.is_file, this takes any string, however long.
    return str(path.absolute()) if os.path.isfile(path) else name  # noqa: PTH113


def _audio_path(audio: Any, entry: Mapping[str, Any], folder: Path) -> str:
    if isinstance(audio, _AudioCell):
        return _audio_path(audio.value, entry, folder)
    if isinstance(audio, str | os.PathLike):
        if "://" in os.fsdecode(audio):
            raise ValueError(
                "the audio is at a URL; download it, or load the dataset without streaming=True"
            )
        return _absolute(audio)
    if isinstance(audio, bytes | bytearray | memoryview):
        return _store(bytes(audio), "", folder)
    if isinstance(audio, Mapping):
        if audio.get("array") is not None:
            return _store(wav_bytes(audio["array"], _rate_in(audio, entry)), ".wav", folder)
        if isinstance(audio.get("bytes"), bytes | bytearray | memoryview):
            suffix = Path(audio.get("path") or "").suffix.lower()
            return _store(bytes(audio["bytes"]), suffix if suffix in SUFFIXES else "", folder)
        return _audio_path(audio.get("path"), entry, folder)
    if isinstance(audio, tuple | list) and len(audio) == 2:
        has_axes = [isinstance(x, list | tuple) or getattr(x, "ndim", 0) > 0 for x in audio]
        if has_axes == [True, False]:  # samples and a rate, and not two channels
            return _store(wav_bytes(*audio), ".wav", folder)
    if isinstance(audio, np.ndarray | Tensor | list):
        return _store(wav_bytes(audio, _rate_in(entry)), ".wav", folder)
    raise ValueError(
        f"there is {'no audio' if audio is None else f'a value of type {type(audio).__name__}'}; "
        "give a path, a file's bytes, or (samples, rate)"
    )


def _rate_in(*places: Mapping[str, Any]) -> object:
    for place in places:
        rates = [x for key, x in place.items() if _plain(key) in _RATE_KEYS and x is not None]
        if len(set(map(hertz_of, rates))) > 1:
            raise ValueError('"sample_rate" and "sampling_rate" differ; keep the right one')
        if rates:
            return rates[0]
    raise ValueError('the samples have no rate; put it beside them, as "sample_rate": 16000')


def _store(data: bytes, suffix: str, folder: Path) -> str:
    checksum = hashlib.sha256(data).hexdigest()
    name = checksum[:32]
    path = folder / name[:2] / f"{name}{suffix}"  # no folder grows to millions of files
    if checksum_of(path) != checksum:
        with new_entry(path) as file:
            file.write(data)
    return str(path)
