"""The CPU's quicker ways of training give what the plain operations give."""

import math

import pytest
import torch

from elocute.nn import folded_attention
from elocute.nn.packing import PackedLayout, Packing, PaddedLayout, WeightedLayout
from elocute.nn.transformer import Attention
from elocute.speech.fused import attention, functions, layout, subsampling
from elocute.speech.fused.products import add_product
from elocute.speech.models.conformer.encoder import ConformerConfig
from elocute.speech.models.conformer.features import KaldiConfig
from elocute.speech.models.parakeet.encoder import FastConformerConfig

CPU = torch.device("cpu")
SIZES = {"blocks": 2, "width": 24, "heads": 2, "subsampling_channels": 8}
ENCODERS = {
    "conformer": ConformerConfig(**SIZES, kernel_size=5),
    "even kernel": ConformerConfig(**SIZES, kernel_size=4),
    "streaming": ConformerConfig(**SIZES, kernel_size=5, chunk_frames=3, left_frames=2),
    "fastconformer": FastConformerConfig(**SIZES, kernel_size=5),
    "no biases": FastConformerConfig(**SIZES, biases=False, batch_statistics=True),
}


def outputs_and_gradients(module, run):
    torch.manual_seed(1)
    module.zero_grad()
    output = run()
    (output * torch.randn(output.shape)).sum().backward()
    return {"output": output} | {name: x.grad for name, x in module.named_parameters()}


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(functions, "_LEAST_VALUES", 1)
    monkeypatch.setattr(functions, "_LEAST_CONVOLVED", 1)
    monkeypatch.setattr(attention, "_LEAST_FRAMES", 1)
    monkeypatch.setattr(subsampling, "_LEAST_PIECES", 1)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("lengths", [[90, 72, 81], [90, 2, 30]], ids=["padded", "packed"])
@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize("own_products", [True, False])
def test_fused_blocks_drop_the_same_values_and_get_the_same_gradients(
    own_products, name, lengths, monkeypatch, tmp_path
):
    monkeypatch.setattr(layout, "_has_quick_products", lambda: own_products)
    torch.manual_seed(0)
    encoder = ENCODERS[name].build(KaldiConfig(mel_bins=16).build(tmp_path, 0), 0.2)
    for parameter in encoder.parameters():  # each branch's last layer starts at zero
        parameter.data += 0.2 * torch.randn_like(parameter)
    features = torch.randn(3, 90, 16)
    layouts = []
    encoder.blocks[0].register_forward_pre_hook(lambda _, inputs: layouts.append(inputs[1]))

    def results(least_values):
        monkeypatch.setattr(layout, "_LEAST_VALUES", least_values)
        return outputs_and_gradients(encoder, lambda: encoder(features, torch.tensor(lengths))[0])

    torch.testing.assert_close(results(0), results(math.inf), rtol=1e-3, atol=2e-4)
    assert [isinstance(x, layout.FusedLayout) for x in layouts] == [True, False]


def test_threads_share_the_kernels_work(two_threads, monkeypatch, tmp_path):
    test_fused_blocks_drop_the_same_values_and_get_the_same_gradients(
        True, "conformer", [90, 72, 81], monkeypatch, tmp_path
    )


@pytest.mark.parametrize("columns", [8, 16, 24, 32, 56])
def test_a_small_product_is_torchs(columns):
    torch.manual_seed(0)
    a, b, c = torch.randn(7, 12).T, torch.randn(7, columns), torch.randn(12, columns)
    expected = c + a @ b
    add_product(a.numpy(), b.numpy(), c.numpy())
    torch.testing.assert_close(c, expected)


def test_folded_cross_attention_is_the_plain_one(monkeypatch):
    torch.manual_seed(0)
    attention = Attention(32, 2)
    attention.inputs = torch.nn.ParameterList([torch.randn(5, 32), torch.randn(90, 32)])
    packed = PackedLayout(Packing([1, 4], CPU), Packing([50, 40], CPU))
    projections = []
    attention.key.register_forward_hook(lambda *_: projections.append(1))

    def results():
        return outputs_and_gradients(attention, lambda: attention(*attention.inputs, packed, None))

    folded = results()
    assert not projections
    monkeypatch.setattr(folded_attention, "_MOST_WORK", 0)
    torch.testing.assert_close(folded, results())
    assert projections


def test_packed_keys_with_weights_count_as_copies():
    queries, keys, values = torch.randn(3, 5, 2, 8, generator=torch.Generator().manual_seed(0))
    copies = torch.tensor([1, 3, 2, 1, 4])
    packing = Packing([2, 3], CPU)
    weighted = WeightedLayout(PackedLayout(packing, packing), copies.log())
    attended = weighted.attend(queries, keys, values)
    for rows in (slice(0, 2), slice(2, 5)):
        copied = (x[rows].repeat_interleave(copies[rows], 0)[None] for x in (keys, values))
        expected = PaddedLayout().attend(queries[None, rows], *copied)[0]
        torch.testing.assert_close(attended[rows], expected)
