"""whisper.cpp's model file: sizes, the filterbank, the text tokens, and then the tensors."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from elocute.runtime.errors import import_extra
from elocute.speech.models.whisper.importer import NAMES
from elocute.speech.models.whisper.openai_importer import OPENAI_NAMES
from elocute.speech.models.whisper.padding import POSITIONS

FLOAT16 = "f16"
BLOCK = 32  # the weights of a row that share a scale, in each of the quantised types
# How the header names the type of the matrices. A tensor's own header numbers them differently.
_FILE_TYPES = {FLOAT16: 1, "q4_0": 2, "q4_1": 3, "q8_0": 7, "q5_0": 8, "q5_1": 9}
_QUANTIZATION_VERSION = 2000  # is added to a quantised type
_MAGIC = 0x67676D6C


def _write_integers(file: BinaryIO, *values: int) -> None:
    file.write(struct.pack(f"<{len(values)}i", *values))


def _tensors(model: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Under OpenAI's names."""
    weights = model.state_dict()
    ours = {name.removeprefix("model."): x for name, x in NAMES.exported(weights).items()}
    for theirs, name in OPENAI_NAMES.exported(ours).items():
        yield theirs, weights[ours[name]].float().numpy()


def _stored_type(name: str, rank: int, matrix_type: str) -> str:
    """whisper.cpp accepts only these."""
    if rank == 1 or name.endswith("positional_embedding"):
        return "f32"
    return matrix_type if rank == 2 else FLOAT16


def _write_tensor(file: BinaryIO, name: str, values: np.ndarray, matrix_type: str) -> None:
    gguf = import_extra("gguf", "ggml", "This export")
    kind = gguf.GGMLQuantizationType[_stored_type(name, values.ndim, matrix_type).upper()]
    if ".conv" in name and values.ndim == 1:  # a bias, which is added across time
        values = values[:, None]
    _write_integers(file, values.ndim, len(name), kind.value, *reversed(values.shape))
    file.write(name.encode())
    file.write(gguf.quantize(values, kind).tobytes())


def write_ggml(model: Any, config: Any, head: Any, path: Path, matrix_type: str) -> None:
    """`matrix_type` is whisper.cpp's name for it, such as "f16" or "q8_0"."""
    encoder, decoder = config.model.encoder, head.config
    version = 0 if matrix_type == FLOAT16 else _QUANTIZATION_VERSION
    filters = model.frontend.filters.T.float().numpy()
    texts = model.tokenizer.text_bytes()[: head.prompt_format.end]
    with path.open("wb") as file:
        _write_integers(file, _MAGIC, head.prompt_format.rows)
        _write_integers(file, POSITIONS, encoder.width, encoder.heads, encoder.blocks)
        _write_integers(file, decoder.positions, encoder.width, decoder.heads, decoder.blocks)
        _write_integers(file, model.frontend.bins, version + _FILE_TYPES[matrix_type])
        _write_integers(file, *filters.shape)
        file.write(filters.tobytes())
        _write_integers(file, len(texts))
        for text in texts:
            _write_integers(file, len(text))
            file.write(text)
        for name, values in _tensors(model):
            _write_tensor(file, name, values, matrix_type)
