import pytest
import torch

from elocute.data.loader.padding import pad
from elocute.nn import relative_attention
from elocute.nn.positions import sinusoids
from elocute.nn.relative_attention import RelativePositions
from elocute.speech.models.parakeet import encoder as fastconformer
from tests.corpora import sing
from tests.speech.test_transducer import ENCODERS, random_model


@pytest.mark.parametrize(("frames", "reach"), [(9, None), (8, 2), (23, 2), (30, 7)])
def test_attention_equals_its_formula(monkeypatch, frames, reach):
    monkeypatch.setattr(relative_attention, "_LEAST_CHUNK", 4)
    torch.manual_seed(0)
    (q, k, v), (for_keys, for_positions) = torch.randn(3, 2, frames, 2, 4), torch.randn(2, 2, 4)
    is_padding = torch.arange(frames) >= torch.tensor([[frames], [frames - 4]])
    relative = RelativePositions.of(is_padding, reach)
    assert bool(relative.chunk) == (frames > 9)
    embeddings = sinusoids(relative.distances, 8, interleaved=True).view(-1, 2, 4)
    actual = relative_attention.relative_attention(
        q, k, v, embeddings, (for_keys, for_positions), relative
    )

    distance = torch.arange(frames)[:, None] - torch.arange(frames)
    angles = distance[..., None] / 10_000 ** (torch.arange(4) / 4)
    positions = torch.stack([angles.sin(), angles.cos()], 3).view(frames, frames, 2, 4)
    scores = torch.einsum("bihd,bjhd->bhij", q + for_keys, k)
    scores += torch.einsum("bihd,ijhd->bhij", q + for_positions, positions)
    is_hidden = is_padding[:, None, None] | (distance.abs() > (reach or frames))
    weights = (scores / 2).masked_fill(is_hidden, -torch.inf).softmax(3)
    expected = torch.einsum("bhij,bjhd->bihd", weights, v)
    torch.testing.assert_close(actual[~is_padding], expected[~is_padding], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("at_a_time", [1, 5])
def test_a_ragged_batch_cut_anywhere_gives_the_padded_ones_frames_and_gradients(
    monkeypatch, at_a_time
):
    monkeypatch.setitem(fastconformer._FRAMES_AT_A_TIME, "cpu", at_a_time)
    model = random_model(*ENCODERS["fastconformer"]).requires_grad_()
    long = sing("do re mi fa do")
    audio = pad([long, long[:1280], long[:7000]], torch.float32)

    def results():
        frames, _ = model(*audio)
        return frames, torch.autograd.grad(frames.sin().sum(), [*model.encoder.parameters()])

    packed = results()
    monkeypatch.setattr(fastconformer, "can_read", lambda _: False)
    torch.testing.assert_close(packed, results(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("learns", [False, True])
def test_batch_norm_is_frozen_unless_it_is_asked_for(learns):
    setting = f"model.encoder.batch_statistics={learns}"
    model = random_model(*ENCODERS["fastconformer"], setting, "model.dropout=0")
    audio = pad([sing("do re mi"), sing("fa")], torch.float32)
    before = model(*audio)[0]
    assert torch.equal(model.train()(*audio)[0], before) != learns
    assert torch.equal(model.eval()(*audio)[0], before) != learns
