"""Recognises whose checkpoint a name stands for."""

from pathlib import Path

from elocute.errors import ElocuteError
from elocute.files import expand_home, read_json_object
from elocute.weights import hub
from elocute.weights.bert import from_bert
from elocute.weights.mlperf import from_mlperf
from elocute.weights.paddle import FluidFolder, read_pdparams
from elocute.weights.runs import is_run, read_run
from elocute.weights.source import Source
from elocute.weights.tensorflow import Bundle, checkpoint_prefix
from elocute.weights.torch_files import named_tensors, read_torch_file


def _from_file(path: Path) -> Source:
    if path.suffix == ".pdparams":
        return from_bert(str(path), "paddlenlp", read_pdparams(path), path.parent)
    stored = read_torch_file(path)
    if isinstance(stored, dict) and "state_dict" in stored:
        return from_mlperf(path, stored)
    return from_bert(str(path), "hf", named_tensors(stored, path), path.parent)


def _from_folder(name: str, folder: Path) -> Source:
    if not hub.weight_files(folder):
        if prefix := checkpoint_prefix(folder):
            return from_bert(str(prefix), "tf", Bundle(prefix), folder)
        pickles = sorted(folder.glob("*.pdparams"))
        if len(pickles) > 1:
            raise ElocuteError(f"{name} holds several checkpoints; name one, as {pickles[0]}")
        if pickles:
            return _from_file(pickles[0])
        for own in (folder, folder / "params"):
            if (own / "word_embedding").is_file() or (own / "pos_embedding").is_file():
                return from_bert(str(own), "fluid", FluidFolder(own), own)
        raise ElocuteError(
            f"{name} holds no run, and no checkpoint of TensorFlow's, Paddle's or Hugging Face's"
        )
    kind = read_json_object(folder / "config.json").get("model_type", "bert")
    if kind == "wav2vec2":
        return hub.from_wav2vec2(name, folder)
    if kind not in ("bert", "ernie"):
        raise ElocuteError(f"{name} is a {kind} model; elocute takes bert, ernie and wav2vec2")
    return from_bert(name, "hf", hub.read_tensors(folder), folder)


def read_source(name: str, with_progress: bool = False) -> Source:
    path = expand_home(name)
    if is_run(path):
        return read_run(path, with_progress)
    if path.is_dir():
        return _from_folder(name, path)
    if prefix := checkpoint_prefix(path):
        return from_bert(str(prefix), "tf", Bundle(prefix), prefix.parent)
    return _from_file(path) if path.is_file() else _from_folder(name, hub.download(name))
