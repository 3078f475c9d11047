"""Each utterance of a batch has a language, a task and a prompt of its own."""

from typing import ClassVar

import pytest
import torch
import transformers
from torch.nn import functional

import elocute
from elocute.config import registry
from elocute.config.section import revised
from elocute.data.loader.padding import pad
from elocute.data.targets import Conditioning, Targets
from elocute.extend import LossTermConfig
from elocute.nn.frozen import FrozenModel
from elocute.speech.search.fusion import Fusion
from elocute.speech.search.hot_words import HotWords
from tests.engine.toy import logged
from tests.pretrained.models import clips

MIXED = [
    Conditioning("fr"),
    Conditioning("sw", translate=True, prompt="the cat sat on the mat"),
    Conditioning(prompt="do"),
]


@pytest.fixture(scope="module")
def model(whisper):
    return elocute.load(whisper)


@pytest.fixture(scope="module")
@torch.no_grad()
def encoded(model):
    return model(*pad(clips(), torch.float32))


@torch.no_grad()
def test_languages_in_one_batch_give_the_losses_of_each_alone(whisper, model, encoded):
    texts = [model.tokenizer.encode(text) for text in ("do re", "the cat", "fa")]

    def losses(rows, conditioning):
        targets = Targets(
            *pad([texts[i] for i in rows], torch.int64), conditioning, [()] * len(rows)
        )
        return model.head().losses(*(x[rows] for x in encoded), targets).losses["attention"]

    together = losses([0, 1, 2], MIXED)
    torch.testing.assert_close(together, torch.cat([losses([i], [MIXED[i]]) for i in range(3)]))
    assert not torch.isclose(together, losses([0, 1, 2], [Conditioning("en")] * 3))[:2].any()

    theirs = transformers.WhisperForConditionalGeneration.from_pretrained(whisper)
    tokenizer = transformers.WhisperTokenizer.from_pretrained(whisper)
    spelt = "<|startoftranscript|><|fr|><|transcribe|><|notimestamps|> do re<|endoftext|>"
    ids = torch.tensor(tokenizer.encode(spelt, add_special_tokens=False))
    logits = theirs(encoder_outputs=[encoded[0][:1]], decoder_input_ids=ids[None, :-1]).logits[0]
    expected = functional.cross_entropy(logits, ids[1:], reduction="none")
    torch.testing.assert_close(together[0], expected[0] + expected[3:].sum(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("beam", [1, 3])
def test_languages_and_prompts_in_one_batch_give_the_texts_of_each_alone(model, encoded, beam):
    """Random weights never end a text, so each runs to the last position that its prompt leaves."""
    config = revised(model.decode, beam=beam, guards=False)
    fusion = Fusion(HotWords([], len(model.tokenizer), model.device)) if beam > 1 else None
    together = model.head().search(*encoded, config, fusion, MIXED)
    for row, told in enumerate(MIXED):
        inputs = (x[row, None] for x in encoded)
        (alone,) = model.head().search(*inputs, revised(config, **told._asdict()), fusion)
        assert together[row][0].tokens == alone[0].tokens
        assert (
            together[row][0].language == alone[0].language == (told.language or alone[0].language)
        )
    assert len({len(best.tokens) for best, *_ in together}) == 3


def test_a_loss_term_distils_from_a_model_that_is_neither_trained_nor_saved(
    whisper, brief, tmp_path, monkeypatch
):
    monkeypatch.setattr(registry, "_registered", {})

    @elocute.register("distil")
    class Distillation(LossTermConfig):
        teachers: ClassVar[list] = []

        def build(self, model):
            layers = torch.nn.Module()
            layers.teacher = FrozenModel(elocute.load(whisper), model.device)
            self.teachers.append(layers.teacher.model)
            return layers

        def loss(self, outputs, model, layers):
            teacher, targets = layers.teacher.model, outputs.batch.targets
            assert model.training and not any(x.training for x in teacher.modules())
            assert set(targets.conditioning) == {Conditioning("fr")}
            frames, lengths = teacher.encoder(outputs["features"], outputs["feature_lengths"])
            theirs = teacher.head().losses(frames, lengths, targets).logits
            assert [len(x) for x in theirs] == outputs["logit_lengths"].tolist()
            pairs = zip(outputs["logits"], theirs, strict=True)
            return sum((ours[: len(x)] - x).square().mean() for ours, x in pairs)

    settings = (
        *("loss_terms.distil.weight=1", "model.head.language=fr", "train.ema_decay=0.5"),
        *("train.max_steps=2", "train.log_every=1", "optim.warmup_steps=0", "optim.lr=1e-2"),
        *("augment.time_masks=0", "augment.frequency_masks=0", "data.valid_fraction=0"),
    )
    run = elocute.train("finetune", f"model.init={whisper}", *brief, *settings, out=tmp_path)
    first, second = (record["loss_distil"] for record in logged(run) if "loss" in record)
    assert first < 1e-6 < second  # the model starts as its teacher, and moves away
    (teacher,) = Distillation.teachers
    torch.testing.assert_close(teacher.state_dict(), elocute.load(whisper).state_dict())
    for file in run.rglob("*.safetensors"):
        assert b"loss_terms" not in file.read_bytes()
