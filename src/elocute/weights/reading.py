"""Recognises whose checkpoint a name stands for."""

from elocute.errors import ElocuteError
from elocute.files import expand_home
from elocute.weights import hub
from elocute.weights.mlperf import from_mlperf
from elocute.weights.runs import is_run, read_run
from elocute.weights.source import Source
from elocute.weights.torch_files import read_torch_file


def read_source(name: str, with_progress: bool = False) -> Source:
    path = expand_home(name)
    if is_run(path):
        return read_run(path, with_progress)
    if path.is_file():
        stored = read_torch_file(path)
        if isinstance(stored, dict) and "state_dict" in stored:
            return from_mlperf(path, stored)
        raise ElocuteError(f"{path} is not a checkpoint of the MLPerf RNN-T reference")
    folder = path if path.is_dir() else hub.download(name)
    return hub.from_wav2vec2(name, folder)
