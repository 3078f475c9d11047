import pytest
import torch

from elocute.config.model import EncoderConfig
from elocute.config.task import DecodeConfig
from elocute.data.batching import pad
from elocute.data.tokenizers import Characters
from elocute.run.drafting import draft_of
from elocute.speech.encoders.conformer import ConformerEncoder
from elocute.layers import Dropout
from elocute.speech.heads.transducer.greedy import GreedySearch
from elocute.speech.asr.recognizer import Recognizer
from tests.corpora import SMALL_MODEL, sing

PREDICTORS = [
    ("model.predictor.context=1",),
    ("model.predictor.context=3",),
    ("model.predictor.kind=lstm", "model.predictor.layers=2"),
    ("model.predictor.kind=mlperf", "model.predictor.layers=2"),
    (
        "model.predictor.kind=tfasr",
        "model.predictor.layers=2",
        "model.predictor.projection_width=9",
    ),
    ("model.predictor.kind=tfasr", "model.predictor.cell=gru", "model.predictor.embedding_width=7"),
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
    "tfasr": (*TFASR, "model.encoder.kernel_size=8"),
    "vgg": (*TFASR, "model.encoder.tfasr={vgg_channels: [2, 3], relative: false}"),
}


def random_model(*overrides):
    torch.manual_seed(0)
    config = draft_of("conformer-tiny", [*SMALL_MODEL, *overrides]).build()
    model = Recognizer(config, Characters("abc")).eval().requires_grad_(False)
    for parameter in model.parameters():  # many start at zero, which would hide a leak
        parameter += 0.2 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize("encoder", ENCODERS)
def test_an_utterance_does_not_depend_on_its_neighbours(encoder):
    model = random_model(*ENCODERS[encoder], "model.encoder.blocks=2")
    long = sing("do re mi fa " * 3)
    waveforms = [long, *(long[:count] for count in (0, 100, 800, 1200, 7777, 8400, 9001))]
    together, lengths = model(*pad(waveforms, torch.float32))
    assert together.isfinite().all()
    assert lengths[1] == 0 < lengths[4]
    for row, length, waveform in zip(together, lengths, waveforms, strict=True):
        alone, own_length = model(*pad([waveform], torch.float32))
        assert own_length == length
        assert alone.shape[1] == max(length, 1)
        torch.testing.assert_close(row[:length], alone[0, :length], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("predictor", PREDICTORS)
@pytest.mark.parametrize("limit", [1, 3])
def test_batched_greedy_search_equals_the_textbook_loop(predictor, limit):
    model = random_model(*predictor)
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
    search = GreedySearch(model, DecodeConfig(max_symbols_per_frame=limit), 4)
    assert [found.tokens for found in search.advance(encoded, lengths)] == expected


@pytest.mark.parametrize("predictor", PREDICTORS)
def test_no_dropout_means_none_anywhere(predictor):
    model = random_model(*predictor, "model.dropout=0", "model.joiner.dropout=0.5").train()
    batch, tokens = pad([sing("do")], torch.float32), torch.full((8, 9), 2)
    assert torch.equal(model(*batch)[0], model(*batch)[0])
    assert torch.equal(model.predict(tokens), model.predict(tokens))
    assert model.joiner_dropout == 0


def test_a_deep_new_encoder_has_a_tame_gradient_at_masked_frames():
    torch.manual_seed(0)
    encoder = ConformerEncoder(EncoderConfig(width=32, subsampling_channels=4), 80, dropout=0)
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
    own = draft_of(recipe).build().model.encoder
    with torch.device("meta"):
        size = sum(p.numel() for p in ConformerEncoder(own, 80, 0).parameters())
    assert (own.blocks, own.width, own.heads, own.kernel_size) == (*shape, 32)
    assert (size + own.blocks * own.width**2) / 1e6 == pytest.approx(millions, rel=0.01)


def test_dropout_keeps_its_share_and_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.3)(torch.ones(501, 399))
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.7], rel=1e-4)
    for offset in range(4):  # each quarter of a draw
        assert dropped.flatten()[offset::4].mean().item() == pytest.approx(1, abs=0.01)
