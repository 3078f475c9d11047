"""Files that `torch.save` or safetensors wrote. No code in them is run."""

import contextlib
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import safetensors.torch
import torch

from elocute.importers.accounting import check_unquantised
from elocute.importers.foreign import refuse_file
from elocute.io.inflating import check_growth
from elocute.io.outputs import note_reads
from elocute.runtime.errors import ElocuteError, gist, is_out_of_memory


def read_torch_file(path: Path) -> Any:
    note_reads(lambda: [path])
    with _damage_named(path):
        refuse_file(path)
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with path.open("rb") as file:
            return read_saved(file, path)


def read_saved(file: IO[bytes], path: Path) -> Any:
    """What `torch.save` wrote in a file that is at `path`, or in the archive there."""
    note_reads(lambda: [path])
    with _damage_named(path):
        if zipfile.is_zipfile(file):  # torch itself ignores the checksums
            with zipfile.ZipFile(file) as archive:
                check_growth(path, path.stat().st_size, sum(x.file_size for x in archive.filelist))
                has_checksums = all(entry.CRC for entry in archive.infolist() if entry.file_size)
                if has_checksums and (damaged := archive.testzip()):
                    raise ValueError(f"{damaged} does not match its checksum")
        file.seek(0)
        with warnings.catch_warnings(action="ignore"):
            return torch.load(file, "cpu", weights_only=True)


@contextlib.contextmanager
def _damage_named(path: Path) -> Iterator[None]:
    try:
        yield
    except ElocuteError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        if is_out_of_memory(error):
            raise
        reason = gist(error, 100).split(". ")[0]
        raise ElocuteError(
            f"{path} is damaged, or holds more than tensors ({reason}); copy it again"
        ) from None


def named_tensors(stored: Any, path: Path) -> dict[str, torch.Tensor]:
    items = stored.items() if isinstance(stored, dict) else ()
    tensors = {str(name): x for name, x in items if isinstance(x, torch.Tensor)}
    if not tensors:
        raise ElocuteError(f"{path} holds no named tensors; save the model's state_dict() alone")
    check_unquantised(str(path), tensors)
    return tensors
