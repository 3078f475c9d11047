"""An ARPA file's tables in the cache. They are mapped from there, so only what is used is held."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import safetensors.torch

from elocute.data.cache.folder import cache_path, shared_file
from elocute.data.cache.keys import fresh_stamp
from elocute.io.outputs import note_reads
from elocute.runtime.messages import log
from elocute.speech.search.ngrams.model import Tables
from elocute.store.tensor_files import safetensors_blocks

VERSION = 1  # raise it when a file comes to give other tables
_LEAST_BYTES = 2**16  # a smaller file is read in no time


def cached_tables(path: Path, build: Callable[[], Tables]) -> Tables:
    """Nothing tells whether a pipe gives what it gave before, so it is read each time."""
    if not path.is_file() or path.stat().st_size < _LEAST_BYTES:
        return build()
    note_reads(lambda: [path])
    entry = cache_path("ngrams", VERSION, fresh_stamp(str(path.resolve())))
    built: Tables = {}

    def write(file: BinaryIO) -> None:
        built.update(build())
        file.writelines(safetensors_blocks(built))

    try:
        return safetensors.torch.load_file(shared_file(entry, write))
    except OSError as error:
        log.warning("the tables of %s cannot be kept in the cache: %s", path, error.strerror)
        return built or build()
