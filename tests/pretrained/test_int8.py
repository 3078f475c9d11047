"""Inference in int8, against the same layers and models in float32."""

import copy
import shutil

import pytest
import safetensors.torch
import torch

import elocute
from elocute.data.loader.padding import pad
from elocute.nn.attention import attention
from elocute.nn.int8 import Int8Cache, Int8Embedding, Int8Linear, has_int8, int8_attention
from elocute.nn.layers import length_mask, weights_digest
from elocute.nn.tied_embedding import TiedEmbedding
from elocute.nn.top_k import top_k
from elocute.run import precision
from elocute.run.loading import load
from elocute.speech import int8
from elocute.speech.models.whisper.encoder import WhisperEncoderConfig
from tests.corpora import entries_of
from tests.pretrained.models import clips, quick_learner, wav2vec2_folder
from tests.pretrained.test_whisper import our_logits

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs x86 with AVX2"
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def gentle(whisper, tmp_path_factory):
    return quick_learner(whisper, tmp_path_factory.mktemp("int8") / "whisper")


def error(actual, expected):
    """The worst row's, as a share of its length."""
    return float(((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


def test_the_kernels_pass_their_self_check():
    assert has_int8()


@pytest.mark.parametrize("rows", [1, 5, 400])
@pytest.mark.parametrize("width", [256, 100])
def test_a_quiet_row_is_as_exact_as_a_loud_one_beside_it(rows, width):
    layer = torch.nn.Linear(width, 131, bias=rows != 5)
    x = torch.randn(rows, width) * torch.logspace(-3, 3, rows)[:, None]
    quantized = Int8Linear.of(layer.weight, layer.bias)
    assert error(quantized(x), layer(x)) < 0.025
    assert torch.equal(copy.deepcopy(quantized)(x), quantized(x))


def test_the_largest_products_do_not_overflow():
    signs = torch.randn(300, 4096).sign()
    products = Int8Linear.of(signs)(signs)
    torch.testing.assert_close(products, signs @ signs.T, atol=0.1, rtol=0)


def test_zeros_give_the_bias_and_a_nan_spoils_only_its_own_row():
    weight, bias, x = torch.randn(8, 100), torch.randn(8), torch.randn(3, 100)
    weight[2], x[0], x[1, 5] = 0, 0, torch.nan
    y = Int8Linear.of(weight, bias)(x)
    assert torch.equal(y[0], bias)
    assert y[1].isnan().all()
    assert error(y[2], weight @ x[2] + bias) < 0.025


@pytest.mark.parametrize("columns", [7, 2560, 51_865])
def test_top_k_is_torchs(columns):
    scores = torch.randn(6, columns + 3)[:, :columns]
    scores[0, -1] = scores[1, 0] = 9
    scores[2, 1:6] += 9  # all in one block
    scores[3, 5:] = -torch.inf
    for ours, theirs in zip(top_k(scores, 5), scores.topk(5), strict=True):
        assert torch.equal(ours, theirs)


def test_the_likeliest_tokens_get_exact_logits():
    embedding = TiedEmbedding(9000, 64)
    embedding.weight.copy_(embedding.weight.half())  # as Whisper's were published
    states = torch.randn(40, 64)
    ours, exact = (x.logits(states, 8900) for x in (Int8Embedding.of(embedding), embedding))
    torch.testing.assert_close(ours.topk(5), exact.topk(5), atol=1e-4, rtol=0)


def test_attention_to_a_cache_in_int8_leaves_out_the_padding():
    queries, (keys, values) = torch.randn(3, 2, 4, 16), torch.randn(2, 3, 50, 4, 16)
    mask = length_mask(torch.tensor([50, 1, 20]), 50)[:, None, None]
    cache, rows = Int8Cache.of(keys, values), torch.tensor([2, 1])
    cache.reorder(rows)
    attended = int8_attention(queries[rows], cache.keys, cache.values, mask[rows])
    assert error(attended, attention(queries, keys, values, mask)[rows]) < 0.03


def test_whisper_gives_nearly_its_logits_whether_taught_or_searching(gentle):
    exact, quick = (elocute.load(gentle, precision=x) for x in ("fp32", "int8"))
    tokens = [291, 292, 17, 200, 5]
    expected = torch.stack([our_logits(exact, clip, tokens) for clip in clips()])
    assert 0 < error(our_logits(quick, clips()[0], tokens), expected[0]) < 0.05
    state = quick.attention.start(*quick(*pad(clips(), torch.float32)))
    state.prefill([tokens[:-1]] * 3)
    logits = quick.attention.logits(state.step(torch.full((3, 1), tokens[-1])))
    assert error(logits, expected[:, -1]) < 0.05


@pytest.mark.parametrize("kind", ["Wav2Vec2", "WavLM"])
def test_wav2vec2_gives_nearly_its_frames(tmp_path, kind):
    folder = wav2vec2_folder(tmp_path, kind)
    batch = pad(clips()[:1], torch.float32)
    exact, quick = (elocute.load(folder, precision=x)(*batch)[0] for x in ("fp32", "int8"))
    assert 0 < error(quick, exact) < 0.05


def test_a_transducer_hears_the_same_words_and_keeps_its_name(tone_run, manifest):
    exact, quick = (elocute.load(tone_run, precision=x) for x in ("fp32", "int8"))
    paths = [manifest.parent / x["audio_filepath"] for x in entries_of(manifest)[:8]]
    assert quick.transcribe(paths, beam=2) == exact.transcribe(paths, beam=2)
    # `label` goes on with a journal that was begun in float32.
    assert int8.float_digest(quick) == weights_digest(exact) != weights_digest(quick)


def test_only_commands_take_int8_unasked_and_only_where_it_suits(gentle, monkeypatch):
    assert not int8.is_quantized(load(gentle, may_quantize=True))
    monkeypatch.setattr(WhisperEncoderConfig, "suits_int8", True)
    assert int8.is_quantized(load(gentle, may_quantize=True))
    assert not int8.is_quantized(load(gentle, precision="fp32", may_quantize=True))
    assert not int8.is_quantized(elocute.load(gentle))
    monkeypatch.setattr(precision, "has_int8", lambda: False)
    assert not int8.is_quantized(load(gentle, may_quantize=True))
    with pytest.raises(elocute.ElocuteError, match="int8 needs the device cpu, on x86"):
        load(gentle, precision="int8")


def test_what_was_quantised_is_kept_until_the_weights_change(gentle, tmp_path, monkeypatch):
    folder = shutil.copytree(gentle, tmp_path / "model")
    cache = tmp_path / "cache"
    monkeypatch.setenv("ELOCUTE_CACHE", str(cache))
    made, quantize = [], int8.quantize
    monkeypatch.setattr(int8, "quantize", lambda model: (made.append(1), quantize(model)))

    def digest():
        return weights_digest(elocute.load(folder, precision="int8"))

    first = digest()
    assert (digest(), len(made)) == (first, 1)

    (entry,) = (x for x in (cache / "int8").iterdir() if not x.suffix)
    entry.write_bytes(entry.read_bytes()[:-1] + b"?")
    assert (digest(), len(made)) == (first, 2)

    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    tensors["model.encoder.layers.1.fc1.weight"][-1] *= -1
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    second = digest()
    assert second != first

    monkeypatch.setenv("ELOCUTE_CACHE", str(folder / "config.json" / "no folder"))
    assert digest() == second


def test_two_checkpoints_of_one_run_are_not_taken_for_each_other(settings, tmp_path):
    with torch.enable_grad():
        elocute.train("conformer-tiny", *settings, "checkpoint.every_steps=3", out=tmp_path / "run")
    checkpoints = list((tmp_path / "run/checkpoints").glob("step-*"))
    digests = {weights_digest(elocute.load(x, precision="int8")) for x in checkpoints}
    assert len(digests) == len(checkpoints) > 1


def test_a_quantised_model_is_not_exported(gentle, tmp_path):
    with pytest.raises(elocute.ElocuteError, match="is loaded in int8"):
        elocute.export(elocute.load(gentle, precision="int8"), "hf", tmp_path / "out")
