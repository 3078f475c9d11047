"""Checkpoints of the real tools, in and out."""

import json
import os
import pickle
import shutil
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import elocute
from elocute.compat.ernie.paddle import FluidFolder
from elocute.text.bert.tensorflow import Bundle, unsnappy
from tests.corpora import real_data
from tests.text.corpora import TOKENS

INPUTS = ("input_ids", "token_type_ids", "attention_mask")


@pytest.fixture
def convert(elocute_cli, tmp_path):
    return lambda source, name="run": elocute_cli("convert", source, "--out", tmp_path / name)


def assert_gives(run, expected_file):
    model = elocute.load(run)
    expected = {k: torch.from_numpy(x) for k, x in np.load(expected_file).items()}
    sequence, pooled = model(*(expected[name] for name in INPUTS))
    real = expected["attention_mask"].bool()
    tensors = [
        sequence[real],
        model.token_logits(sequence)[real],
        pooled,
        model.sentence_head(pooled),
    ]
    wanted = [
        expected["sequence_output"][real],
        expected["mlm_logits"][real],
        expected["pooled_output"],
        expected["nsp_logits"],
    ]
    torch.testing.assert_close(tensors, wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["tf-bert", "tf-bert/bert_model.ckpt.index", "ernie-pdparams"])
def test_real_checkpoints_give_their_tools_outputs(convert, tmp_path, name):
    status, out, err = convert(real_data(f"formats/{name}"))
    assert status == 0
    assert "--> bert.layers.1.expand.weight [128, 32]" in out
    assert "warning" not in err
    assert ("adam_m is skipped" in out) == name.startswith("tf")
    assert_gives(tmp_path / "run", real_data(f"formats/{name.split('/')[0]}/expected.npz"))


@pytest.fixture
def fluid(elocute_cli, tmp_path):
    source = real_data("formats/tf-bert")
    flags = [
        "--init_tf_checkpoint",
        source / "bert_model.ckpt",
        "--fluid_params_dir",
        tmp_path / "params",
    ]
    assert (
        "cls/seq_relationship/output_weights --> next_sent_fc.w_0 [32, 2]"
        in elocute_cli("convert", *flags)[1]
    )
    return tmp_path / "params"


def test_python_writes_the_commands_fluid_folder(fluid, tmp_path):
    source = real_data("formats/tf-bert") / "bert_model.ckpt"
    folder = elocute.convert_to_fluid(source, out=tmp_path / "python")
    assert {x.name: x.read_bytes() for x in folder.iterdir()} == {
        x.name: x.read_bytes() for x in fluid.iterdir()
    }


def test_fluids_folder_has_tensorflows_layout_and_reads_back(fluid, convert, tmp_path):
    source = real_data("formats/tf-bert")
    kernel = Bundle(source / "bert_model.ckpt")["bert/encoder/layer_1/attention/self/key/kernel"]
    assert torch.equal(FluidFolder(fluid)["encoder_layer_1_multi_head_att_key_fc.w_0"], kernel)
    shutil.copy(source / "vocab.txt", tmp_path)
    config = json.loads((source / "bert_config.json").read_text()) | {
        "hidden_act": "gelu.approximate",
        "epsilon": 1e-12,
    }
    (tmp_path / "ernie_config.json").write_text(json.dumps(config))
    assert convert(fluid)[0] == 0
    assert_gives(tmp_path / "run", source / "expected.npz")
    (fluid / "pooled_fc.w_0").write_bytes((fluid / "pooled_fc.w_0").read_bytes()[:-4])
    assert "pooled_fc.w_0 is damaged" in convert(fluid, "other")[2]


@pytest.mark.slow
def test_paddle_reads_our_variables_and_writes_the_same_bytes(fluid, tmp_path):
    if not (python := os.environ.get("PADDLE_PYTHON")):
        pytest.skip("needs $PADDLE_PYTHON, a Python that has paddlepaddle")
    script = (
        "import glob, numpy, paddle\n"
        "names = glob.glob('*', root_dir='params')\n"
        "tensors = {x: numpy.array(paddle.load(f'params/{x}')) for x in names}\n"
        "numpy.savez('tensors.npz', **tensors)\n"
        "for name, x in tensors.items():\n"
        "    paddle.save(paddle.to_tensor(x), f'theirs/{name}', use_binary_format=True)\n"
    )
    subprocess.run([python, "-c", script], cwd=tmp_path, check=True)
    tensors = {name: torch.from_numpy(x) for name, x in np.load(tmp_path / "tensors.npz").items()}
    assert len(tensors) == 46
    for folder in (fluid, tmp_path / "theirs"):
        torch.testing.assert_close(dict(FluidFolder(folder)), tensors, atol=0, rtol=0)
    assert all((fluid / x).read_bytes() == (tmp_path / "theirs" / x).read_bytes() for x in tensors)


@pytest.mark.parametrize("suffix", ["index", "data-00000-of-00001"])
def test_damage_gives_an_error_or_the_right_weights(convert, tmp_path, suffix):
    folder = shutil.copytree(
        real_data("formats/tf-bert"), tmp_path / "tf", copy_function=shutil.copyfile
    )
    path, refused = folder / f"bert_model.ckpt.{suffix}", 0
    data = path.read_bytes()
    flips = (
        data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        for at in range(3, len(data), len(data) // 30)
    )
    for number, damaged in enumerate([data[: len(data) // 2], b"", *flips]):
        path.write_bytes(damaged)
        status, _, err = convert(folder, str(number))
        if status:
            refused += "is damaged" in err
        else:
            assert_gives(tmp_path / str(number), folder / "expected.npz")
    assert refused > 15


def test_snappy():
    literal, near, far = b"\x08abc", b"\x0d\x03", b"\x06\x0a\x00"
    assert (
        unsnappy(b"\x52" + literal + near + far + b"\xf0\x45" + b"z" * 70)
        == b"abcabcabcaab" + b"z" * 70
    )


def test_a_pickle_may_hold_arrays_only(convert, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "a.pdparams").write_bytes(pickle.dumps({"x": Trap()}))
    assert "holds more than arrays" in convert(tmp_path / "a.pdparams")[2]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("opcode", "width", "cause"),
    [
        (pickle.LONG_BINPUT, 4, "a size in it is impossible"),
        (pickle.FRAME, 8, "a size in it is impossible"),
        (pickle.BINBYTES, 4, "but only 1 remain"),
        (pickle.BYTEARRAY8, 8, "but only 1 remain"),
    ],
)
def test_a_pickles_sizes_are_checked_before_use(convert, tmp_path, opcode, width, cause):
    size = (2**24).to_bytes(width, "little")
    (tmp_path / "a.pdparams").write_bytes(b"\x80\x05}" + opcode + size + pickle.STOP)
    assert cause in convert(tmp_path / "a.pdparams")[2]


def saved(folder, architecture, **settings):
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 24,
    }
    kind = getattr(transformers, architecture)
    model = kind(
        kind.config_class(vocab_size=len(TOKENS), initializer_range=0.3, **sizes, **settings)
    ).eval()
    model.save_pretrained(folder)
    transformers.BertTokenizer({token: id_ for id_, token in enumerate(TOKENS)}).save_pretrained(
        folder
    )
    return model


def random_inputs(tokens):
    ids = torch.randint(tokens, (3, 11), generator=torch.Generator().manual_seed(0))
    return dict(
        zip(
            INPUTS,
            (ids, ids % 2, (torch.arange(11) < torch.tensor([[11], [4], [9]])).long()),
            strict=True,
        )
    )


def assert_round_trip(theirs, source, elocute_cli, tmp_path):
    assert elocute_cli("convert", source, "--out", tmp_path / "run")[0] == 0
    assert (
        elocute_cli("export", tmp_path / "run", "--format", "hf", "--out", tmp_path / "out")[0] == 0
    )
    inputs = random_inputs(theirs.config.vocab_size)
    expected = theirs(**inputs, output_hidden_states=True)
    ours = elocute.load(tmp_path / "run")(**inputs).sequence_output
    torch.testing.assert_close(ours, expected.hidden_states[-1], atol=1e-4, rtol=0)
    name = type(theirs).__name__.replace("Ernie", "Bert")
    back = getattr(transformers, name).from_pretrained(tmp_path / "out").eval()
    torch.testing.assert_close(dict(back(**inputs)), dict(theirs(**inputs)), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("BertForPreTraining", {}),
        ("BertForMaskedLM", {"tie_word_embeddings": False, "hidden_act": "gelu_new"}),
        ("BertForQuestionAnswering", {}),
        ("BertForSequenceClassification", {"id2label": {0: "no", 1: "yes", 2: "maybe"}}),
        ("BertModel", {"hidden_act": "relu"}),
        ("ErnieForPreTraining", {"use_task_id": True}),
    ],
)
def test_hugging_faces_models_go_in_and_come_out(elocute_cli, tmp_path, architecture, settings):
    assert_round_trip(
        saved(tmp_path / "hf", architecture, **settings), tmp_path / "hf", elocute_cli, tmp_path
    )
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "out")("W1 w3").input_ids == [
        2,
        6,
        8,
        3,
    ]


@pytest.mark.slow
def test_a_model_of_the_hub_goes_in_and_comes_out(elocute_cli, tmp_path):
    name = "google/bert_uncased_L-2_H-128_A-2"
    assert_round_trip(
        transformers.BertForPreTraining.from_pretrained(name).eval(), name, elocute_cli, tmp_path
    )
    text = "Héllo, 世界! An unaffable [x] test\u2014don't."
    expected = transformers.AutoTokenizer.from_pretrained(name)(text).input_ids
    assert elocute.load(tmp_path / "run").vocabulary.row(text, 99) == expected


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        (
            "bert.encoder.layer.1.output.dense.bias",
            None,
            "lacks bert.encoder.layer.1.output.dense.bias",
        ),
        ("cls.predictions.bias", None, "lacks cls.predictions.bias"),
        (
            "bert.pooler.dense.weight",
            torch.zeros(3, 16),
            "bert.pooler.dense.weight has the shape [3, 16]",
        ),
        ("bert.encoder.layer.2.output.dense.bias", torch.zeros(16), "but its config 2 layers"),
    ],
)
def test_a_wrong_tensor_is_named(convert, tmp_path, name, tensor, message):
    saved(tmp_path / "hf", "BertForPreTraining")
    tensors = safetensors.torch.load_file(file := tmp_path / "hf/model.safetensors") | {
        name: tensor
    }
    safetensors.torch.save_file(
        {key: x.clone() for key, x in tensors.items() if x is not None}, file
    )
    status, _, err = convert(tmp_path / "hf")
    assert (status, message in err) == (1, True), err
