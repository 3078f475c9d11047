import tempfile
from pathlib import Path

import pytest
import torch

from benchmarks.gpu import families
from elocute.data.loader.padding import pad
from elocute.data.tokenizers.characters import Characters
from elocute.data.tokenizers.stored import save_tokenizer
from elocute.nn import packing
from elocute.nn.layers import Dropout, length_mask
from elocute.run.loading import load
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.speech.models.conformer.encoder import ConformerConfig
from elocute.speech.models.conformer.features import KaldiConfig, KaldiFilterbank
from elocute.speech.search.options import DecodeConfig
from elocute.task.origin import Origin, set_origin
from tests.corpora import entries_of, sing, small_model, write_manifest

KALDI = KaldiFilterbank(KaldiConfig())
PREDICTORS = [
    ("model.head.predictor.context=1",),
    ("model.head.predictor.context=3",),
    ("model.head.predictor.kind=lstm", "model.head.predictor.layers=2"),
    ("model.head.predictor.kind=mlperf", "model.head.predictor.layers=2"),
    (
        "model.head.predictor.kind=tfasr",
        "model.head.predictor.layers=2",
        "model.head.predictor.projection_width=9",
    ),
    (
        "model.head.predictor.kind=tfasr",
        "model.head.predictor.cell=gru",
        "model.head.predictor.embedding_width=7",
    ),
]
TFASR = ("features.kind=tfasr", "model.encoder.kind=tfasr", "model.encoder.normalize=utterance_all")
ENCODERS = {
    "conformer": (),
    "even kernel": ("model.encoder.kernel_size=8", "model.encoder.normalize=utterance"),
    "streaming": ("model.encoder.chunk_frames=3", "model.encoder.left_frames=4"),
    "lstm": (
        "features.kind=mlperf",
        "model.encoder.kind=lstm",
        "model.encoder.normalize=utterance_bins",
    ),
    "fastconformer": (
        "features=nemo",
        "model.encoder=fastconformer",
        "model.encoder.normalize=none",
    ),
    "tfasr": (*TFASR, "model.encoder.kernel_size=8"),
    "vgg": (*TFASR, "model.encoder.vgg_channels=[2, 3]", "model.encoder.relative=false"),
}


def random_model(*overrides):
    torch.manual_seed(0)
    config = build_config(draft_of("conformer-tiny", small_model(*overrides))).task
    with tempfile.TemporaryDirectory() as folder:
        save_tokenizer(Characters("abc"), Path(folder))
        model = config.build_model(Path(folder)).eval().requires_grad_(False)
    set_origin(model, Origin(Path(folder), config, load))
    for parameter in model.parameters():  # many start at zero, which would hide a leak
        parameter += 0.2 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("encoder", ENCODERS)
def test_an_utterance_does_not_depend_on_its_neighbours(encoder):
    depth = () if encoder == "lstm" else ("model.encoder.blocks=2",)
    model = random_model(*ENCODERS[encoder], *depth)
    long = sing("do re mi fa " * 3)
    waveforms = [long, *(long[:count] for count in (0, 100, 800, 1200, 7777, 8400, 9001))]
    together, lengths = model(*pad(waveforms, torch.float32))
    assert together.isfinite().all()
    assert lengths[1] == 0 < lengths[4]
    for row, length, waveform in zip(together, lengths, waveforms, strict=True):
        alone, length_alone = model(*pad([waveform], torch.float32))
        assert length_alone == length
        assert alone.shape[1] == max(length, 1)
        torch.testing.assert_close(row[:length], alone[0, :length], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("predictor", PREDICTORS)
@pytest.mark.parametrize("limit", [1, 3])
def test_batched_greedy_search_equals_the_textbook_loop(predictor, limit):
    standard = "model.head.loss.topology=standard"
    model = random_model(*predictor, standard, f"model.head.max_symbols_per_frame={limit}")
    encoded, lengths = torch.randn(4, 25, 32), torch.tensor([25, 0, 9, 17])

    def one(frames):
        tokens = []
        for frame in model.joiner.from_encoder(frames):
            for _ in range(limit):
                predicted = model.predictor(torch.tensor([tokens], dtype=torch.int64))[0, -1]
                token = int(model.joiner(frame, model.joiner.from_predictor(predicted)).argmax())
                if token < 2:  # blank or unknown
                    break
                tokens.append(token)
        return tokens

    expected = [one(frames[:length]) for frames, length in zip(encoded, lengths, strict=True)]
    assert len(expected[0]) > 3
    hypotheses = model.head().greedy_search(encoded, lengths, DecodeConfig())
    assert [hypothesis.tokens for hypothesis in hypotheses] == expected


@pytest.mark.parametrize("predictor", PREDICTORS)
def test_no_dropout_means_none_anywhere(predictor):
    model = random_model(*predictor, "model.dropout=0", "model.head.joiner.dropout=0.5").train()
    batch, tokens = pad([sing("do")], torch.float32), torch.full((8, 9), 2)
    assert torch.equal(model(*batch)[0], model(*batch)[0])
    assert torch.equal(model.head().predict(tokens), model.head().predict(tokens))
    assert model.head().joiner_dropout == 0


def test_a_deep_new_encoder_has_a_tame_gradient_at_masked_frames():
    torch.manual_seed(0)
    encoder = ConformerConfig(width=32, subsampling_channels=4).build(KALDI, dropout=0)
    masked = (torch.arange(60) > 30)[None, :, None]
    encoded, _ = encoder(torch.randn(1, 60, 80), torch.tensor([60]), masked)
    (encoded * torch.randn_like(encoded)).mean().backward()
    assert torch.nn.utils.get_total_norm([p.grad for p in encoder.parameters()]) < 100


@pytest.mark.parametrize(
    ("recipe", "shape", "millions"),
    [
        ("conformer-s", (16, 144, 4), 8.7),
        ("conformer-m", (16, 256, 4), 27.3),
        ("conformer-l", (17, 512, 8), 114.9),
    ],
)
def test_recipes_have_the_published_encoders(recipe, shape, millions):
    """Relative positions would add a matrix to each block; rotary ones have none."""
    config = build_config(draft_of(recipe)).task.model.encoder
    with torch.device("meta"):
        size = sum(p.numel() for p in config.build(KALDI, 0).parameters())
    assert (config.blocks, config.width, config.heads, config.kernel_size) == (*shape, 32)
    assert (size + config.blocks * config.width**2) / 1e6 == pytest.approx(millions, rel=0.01)


def test_dropout_keeps_its_fraction_and_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.3)(torch.ones(501, 399))
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.7], rel=1e-4)
    for offset in range(4):  # each quarter of a draw
        assert dropped.flatten()[offset::4].mean().item() == pytest.approx(1, abs=0.01)


def test_packed_frames_give_the_gradients_of_padded_ones(monkeypatch):
    model = random_model("model.encoder.blocks=2", "model.encoder.kernel_size=8").requires_grad_()
    audio, samples = pad([sing("do re mi fa"), sing("re"), sing("mi do")], torch.float32)
    gradients, shapes = [], []
    model.encoder.blocks[1].register_forward_hook(lambda _, __, x: shapes.append(x.dim()))
    for least_padding in (0.0, 1.0):
        monkeypatch.setattr(packing, "_LEAST_PADDING", least_padding)
        frames, lengths = model(audio, samples)
        loss = frames[length_mask(lengths, frames.shape[1])].sin().sum()
        gradients.append(torch.autograd.grad(loss, list(model.encoder.parameters())))
    assert shapes == [2, 3]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("recipe", ["conformer-s", "conformer-m", "conformer-l"])
def test_the_large_recipes_take_steps_that_lower_the_loss(tmp_path, manifest, recipe):
    one = write_manifest(tmp_path / "one.jsonl", entries_of(manifest)[:1])
    settings = f"data.train={one}", "data.valid_fraction=0", "optim.warmup_steps=100"
    settings += "augment.speeds=1", "augment.time_masks=0", "augment.frequency_masks=0"
    step = families.train_step(recipe, *settings, device="cpu", folder=tmp_path)
    losses = [values["loss"] for read in families.first_steps(step) for values in read]
    assert losses[2] < 0.9 * losses[0]


def test_training_losses_has_every_term_of_a_pruned_transducer():
    head = random_model("model.head.loss.mode=pruned").head().train()
    frames, tokens = torch.randn(1, 6, head.joiner.from_encoder.in_features), torch.tensor([[2, 3]])
    losses = head.training_losses(frames, torch.tensor([6]), tokens, torch.tensor([2]))
    assert list(losses) == list(head.term_weights()) == ["transducer", "cheap"]
