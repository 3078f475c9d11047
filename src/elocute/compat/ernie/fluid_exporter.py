"""Writes a BERT as Paddle Fluid's variables, as ERNIE's converter does."""

import struct
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from elocute.api.convert import renaming_table
from elocute.api.export import move_model, scratch_for
from elocute.data.formats.protobuf import varint
from elocute.importers.base import read_source
from elocute.importers.source import Source
from elocute.run.inputs import model_files
from elocute.runtime.errors import ElocuteError
from elocute.text.bert.names import FLUID

_FLUID_FLOAT = 5


def convert_to_fluid(source: str | Path, *, out: str | Path, overwrite: bool = False) -> Path:
    """Writes a BERT as Paddle Fluid's variables in the folder `out`, and returns the folder.

    Args:
        source: a run, another program's checkpoint, or a name on the hub.
        overwrite: replace files that elocute did not write, or that were changed. Never an input.
    """
    to_fluid(read_source(str(source)), Path(out), overwrite)
    return Path(out)


def write_fluid_folder(folder: Path, tensors: Mapping[str, Tensor]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, tensor in tensors.items():
        dimensions = b"".join(b"\x10" + varint(size) for size in tensor.shape)
        description = b"\x08" + varint(_FLUID_FLOAT) + dimensions
        head = struct.pack("<IQIi", 0, 0, 0, len(description)) + description
        (folder / name).write_bytes(head + tensor.float().contiguous().numpy().tobytes())


def to_fluid(source: Source, folder: Path, overwrite: bool = False) -> str:
    """Returns the table of what became of each tensor."""
    layers = len({name.split(".")[2] for name in source.weights if name.startswith("bert.layers.")})
    if not layers or source.settings.get("model.bert.family", "bert") != "bert":
        raise ElocuteError(f"{source.name} is not a BERT or an ERNIE, so it has no Fluid form")
    tensors = FLUID.to_theirs(source.weights, layers)
    if Path(source.name).resolve() == folder.resolve():
        raise ElocuteError(f"{folder} is the model to convert; choose another folder")
    with scratch_for(folder) as scratch:
        write_fluid_folder(scratch, tensors)
        move_model(scratch, folder, model_files(source.name), overwrite)
    origins = {x.theirs: source.origins.get(x.ours, x.ours) for x in FLUID.names(layers)}
    return renaming_table({name: origins[name] for name in tensors}, tensors, source.skipped)
