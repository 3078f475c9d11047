"""Parakeet models that transformers has written, and NeMo's files with changes."""

import io
import json
import os
import subprocess
import tarfile

import pytest
import torch
import yaml

from elocute.data.tokenizers.training import TokenizerConfig, train_tokenizer
from tests.corpora import PHRASES, real_data

SMALL = (
    *("model.encoder.blocks=1", "model.encoder.width=32", "model.encoder.subsampling_channels=8"),
    *("model.head.joiner.width=32", "model.head.predictor.width=32"),
    *("data.batch_size=4", "data.cache=false", "train.device=cpu"),
)
TINY_ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "subsampling_conv_channels": 8,
    "initializer_range": 0.3,
}


def word_pieces(kind="bpe", texts=PHRASES, size=40):
    config = TokenizerConfig(kind=kind, vocab_size=size)
    return train_tokenizer(config, texts, set("".join(texts)))


def their_tokenizer(folder, tokenizer):
    transformers = pytest.importorskip("transformers")
    from transformers.convert_slow_tokenizer import ParakeetConverter

    folder.mkdir(exist_ok=True)
    (pieces := folder / "pieces").write_bytes(tokenizer.to_bytes())
    converted = ParakeetConverter(str(pieces)).converted()
    pieces.unlink()
    theirs = transformers.ParakeetTokenizer(tokenizer_object=converted, unk_token="<unk>")
    theirs.add_special_tokens({"pad_token": "<blank>"})
    return theirs


def write_parakeet(folder, kind, tokenizer, encoder=TINY_ENCODER, **sizes):
    """With random weights. `kind` is TDT, RNNT or CTC."""
    transformers = pytest.importorskip("transformers")
    theirs = their_tokenizer(folder, tokenizer)
    features = transformers.ParakeetFeatureExtractor(encoder.get("num_mel_bins", 80))
    processor = transformers.ParakeetProcessor(features, theirs, decoder_type=kind.lower())
    processor.save_pretrained(folder)

    blank = len(tokenizer) - 1
    settings = {"encoder_config": encoder, "vocab_size": blank + 1, "pad_token_id": blank}
    if kind != "CTC":
        settings |= {"blank_token_id": blank, "decoder_hidden_size": 24} | sizes
    torch.manual_seed(0)
    config = getattr(transformers, f"Parakeet{kind}Config")(**settings)
    model = getattr(transformers, f"ParakeetFor{kind}")(config).requires_grad_(False)
    for name, tensor in model.state_dict().items():  # or a mistake in these would not show
        if tensor.dim() == 1:
            tensor += 0.2 * (torch.rand_like if "_var" in name else torch.randn_like)(tensor)
    if kind != "CTC":
        model.generation_config.decoder_start_token_id = blank
    if kind == "TDT":
        model.joint.head.bias[blank + 1] -= 100  # or it might stay at one frame for ever
        model.generation_config.suppress_tokens = list(range(blank + 1, blank + 6))
    model.save_pretrained(folder)
    return folder


def load_theirs(folder):
    transformers = pytest.importorskip("transformers")
    (name,) = transformers.AutoConfig.from_pretrained(folder).architectures
    model = (
        getattr(transformers, name)
        .from_pretrained(folder, dtype=torch.float32)
        .eval()
        .requires_grad_(False)
    )
    return transformers.AutoProcessor.from_pretrained(folder), model


def their_texts(folder, clips, **options):
    processor, model = load_theirs(folder)
    outputs = (model.generate(**processor(clip, sampling_rate=16_000, **options)) for clip in clips)
    sequences = [getattr(output, "sequences", output)[0] for output in outputs]
    return [" ".join(processor.decode(x, skip_special_tokens=True).split()) for x in sequences]


_IN_NEMO = """
import json, sys
from nemo.collections.asr.models import ASRModel
model = ASRModel.restore_from(sys.argv[1], map_location="cpu")
print(json.dumps([hypothesis.text for hypothesis in model.transcribe(sys.argv[2:], verbose=False)]))
"""


def nemo_python():
    if not (python := os.environ.get("NEMO_PYTHON")):
        pytest.skip("needs $NEMO_PYTHON, a Python that has NeMo")
    return python


def nemo_texts(path, files):
    output = subprocess.check_output([nemo_python(), "-c", _IN_NEMO, path, *files])
    return json.loads(output.splitlines()[-1])


def nemo_file(name):
    return real_data(f"formats/nemo/{name}.nemo")


def members_of(path):
    with tarfile.open(path) as archive:
        return {x.name[2:]: archive.extractfile(x).read() for x in archive if x.isfile()}


def write_archive(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def with_setting(members, key, value):
    config = section = yaml.safe_load(members["model_config.yaml"])
    *sections, name = key.split(".")
    for part in sections:
        section = section[part]
    section[name] = value
    return members | {"model_config.yaml": yaml.safe_dump(config).encode()}


def saved(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()
