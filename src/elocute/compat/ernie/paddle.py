"""Paddle's files: `paddle.save`'s pickles, and Fluid's file for each variable."""

import functools
import math
import mmap
import pickle
import pickletools
import struct
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import torch
from torch import Tensor

from elocute.compat.ernie.fleet import Unsplit, step_folders
from elocute.data.formats.protobuf import repeated, single
from elocute.importers.base import Importer, ModelPath
from elocute.importers.source import Source
from elocute.runtime.errors import ElocuteError
from elocute.text.bert.config_files import shape_settings
from elocute.text.bert.importer import CONFIG_FILES, LazyTensors, from_bert
from elocute.text.bert.names import FLUID, PADDLENLP
from elocute.text.bert.tokenizer_files import beside

_FLUID_DTYPES = {2: "<i4", 3: "<i8", 4: "<f2", 5: "<f4", 6: "<f8"}


class _Described:
    """Stands in for numpy's arrays and dtypes, so that a pickle cannot call even numpy."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def tensor(self) -> Tensor:
        _, shape, dtype, is_fortran, data = self.state
        code = dtype.arguments[0]
        if code not in ("f2", "f4", "f8", "i4", "i8", "u2") or dtype.state[1] != "<":
            raise ValueError(f"an array is of the type {code}")
        array = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, f"<{code}")
        tensor = torch.from_numpy(array.reshape(shape, order="F" if is_fortran else "C").copy())
        return tensor.view(torch.bfloat16) if code == "u2" else tensor


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Described
        if (module, name) == ("collections", "OrderedDict"):
            return dict
        if (module, name) == ("_codecs", "encode"):  # how old protocols spell bytes
            return lambda text, _: text.encode("latin1")
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def _check_sizes(file: IO[bytes]) -> None:
    """The unpickler allocates whatever a length or an index asks for: gigabytes, for a bad bit."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:  # reads stop at its end
        for count, (opcode, argument, _) in enumerate(pickletools.genops(cast(IO[bytes], data))):
            most = count if opcode.name.endswith("PUT") else len(data)
            if opcode.name.endswith(("PUT", "FRAME")) and cast(int, argument) > most:
                raise pickle.UnpicklingError("a size in it is impossible")


def read_pdparams(path: Path) -> dict[str, Tensor]:
    with path.open("rb") as file:
        try:
            _check_sizes(file)
            stored = _ArraysOnly(file, encoding="latin1").load()
            return {
                str(name): x.tensor() for name, x in stored.items() if isinstance(x, _Described)
            }
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise ElocuteError(
                f"{path} is damaged, or holds more than arrays ({str(error)[:100]}); copy it again"
            ) from None


def _read_variable(path: Path) -> Tensor:
    data = path.read_bytes()
    try:
        *zeros, size = struct.unpack_from("<IQIi", data)  # two versions, and no sequence levels
        description = data[20 : 20 + size]
        shape = repeated(description, 2)
        array = np.frombuffer(data, _FLUID_DTYPES[single(description, 1)], offset=20 + size)
        if any(zeros) or len(array) != math.prod(shape):
            raise ValueError
        return torch.from_numpy(array.reshape(shape).copy())
    except (ValueError, KeyError, TypeError, struct.error):
        raise ElocuteError(f"{path} is damaged or cut short; copy it again") from None


class FluidFolder(LazyTensors):
    def __init__(self, *folders: Path) -> None:
        """Of several files of one name, the first folder's counts."""
        super().__init__()
        for folder in folders:
            for path in sorted(folder.iterdir()):
                if path.is_file() and not path.name.startswith("."):
                    self.data.setdefault(path.name, functools.partial(_read_variable, path))


def _pickles(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(path.glob("*.pdparams"))
    return [path] if path.is_file() and path.suffix == ".pdparams" else []


class PaddleImporter(Importer):
    """PaddleNLP's `.pdparams` file, or its folder."""

    def recognizes(self, model: ModelPath) -> bool:
        return not model.model_type and bool(_pickles(model.path))

    def read(self, model: ModelPath) -> Source:
        file, *others = _pickles(model.path)
        if others:
            raise ElocuteError(f"{model.name} holds several checkpoints; name one, as {file}")
        return from_bert(str(file), PADDLENLP, read_pdparams(file), file.parent)


def _variable_folders(path: Path) -> list[Path]:
    marks = ("word_embedding", "word_embedding_0", "pos_embedding")
    for place in (path, path / "params"):
        folders = step_folders(place) if place.is_dir() else []
        if any((folder / mark).is_file() for folder in folders for mark in marks):
            return folders
    return []


class FluidImporter(Importer):
    """A folder with a file for each variable, or such a folder for each of Fleet's processes."""

    def recognizes(self, model: ModelPath) -> bool:
        return bool(_variable_folders(model.path))

    def read(self, model: ModelPath) -> Source:
        folders = _variable_folders(model.path)
        where = str(folders[0])
        places = [folders[0], *folders[0].absolute().parents[1:3]]  # up to Fleet's --output_dir
        home = next((place for place in places if beside(place, *CONFIG_FILES)), folders[0])
        file = beside(home, *CONFIG_FILES)
        sizes = shape_settings(file) if file else model.settings
        tokens = sizes.get("model.bert.vocab_size") or 0
        heads = sizes.get("model.bert.heads") or 0
        return from_bert(where, FLUID, Unsplit(FluidFolder(*folders), where, tokens, heads), home)
