"""What fine-tuning does with synthetic speech."""

import re

import pytest
import torch

import elocute
from elocute.data.corpus.corpus import Corpus
from elocute.run.finetune.choices import advise_on_length
from elocute.speech.advice import FACTORS, FREEZE, MAX_EPOCHS, Advice
from elocute.speech.finetune.synthetic import advise_on_synthetic, synthetic_share
from tests.corpora import entries_of, write_manifest


def left_to_train(model, share, hours=1):
    advice = Advice()
    advice.add(FREEZE, [r"attention\.embedding\."], "as the attention head advises")
    advise_on_synthetic(advice, model, list(model.heads), share, hours)
    patterns = advice[FREEZE].value if FREEZE in advice else []
    names = [name for name, _ in model.named_parameters() if not name.startswith("frontend")]
    return [x for x in names if not any(re.match(pattern, x) for pattern in patterns)], advice


def test_whisper_learns_the_words_and_not_the_voices(whisper):
    model = elocute.load(whisper)
    names = [name for name, _ in model.named_parameters()]
    hearing = re.compile(r"^encoder|cross_attention\.(key|value)")
    assert left_to_train(model, 1)[0] == [name for name in names if not hearing.search(name)]
    trained, advice = left_to_train(model, 0.75)
    assert (trained, advice[FACTORS].value) == (names, [[r"encoder\.", 0.25]])
    assert "attention.embedding.weight" not in left_to_train(model, 0)[0]


def test_a_ctc_model_learns_in_its_last_blocks(wav2vec2):
    model = elocute.load(wav2vec2)
    last = [*model.encoder.blocks_to_shard()[-1].parameters(), *model.head().parameters()]
    assert {model.get_parameter(name) for name in left_to_train(model, 1)[0]} == set(last)


def test_a_transducer_learns_in_its_predictor_and_joiner(tone_run):
    trained, _ = left_to_train(elocute.load(tone_run), 1)
    assert {"predictor.embedding.weight", "joiner.output.weight"} <= set(trained)
    assert not any(name.startswith(("encoder", "joiner.from_encoder")) for name in trained)


@pytest.mark.parametrize(
    ("share", "hours", "epochs", "most"),
    [(1, 0.6, 1, 1), (1, 0.2, 3, 3), (1, 0.01, 4, 4), (1, 20, 1, 1), (0.5, 0.6, 10, 20)],
)
def test_synthetic_sentences_are_heard_too_seldom_to_be_learnt_by_heart(
    whisper, share, hours, epochs, most
):
    _, advice = left_to_train(elocute.load(whisper), share, hours)

    def length(by_task, asked=None, is_timed=False, has_steps=False):
        chosen = advise_on_length(by_task, hours, asked, is_timed, has_steps)
        return {key: chosen[key].value for key in ("train.epochs", MAX_EPOCHS) if key in chosen}

    assert length({None: advice}) == {"train.epochs": epochs}
    assert length({None: advice}, is_timed=True) == {MAX_EPOCHS: most}
    assert length({None: advice}, asked=7) == {"train.epochs": 7}
    assert length({None: advice}, has_steps=True) == {}
    assert length({"a": advice, "b": Advice()}) == length({None: Advice()})


@pytest.fixture
def synthetic(manifest, tmp_path):
    entries = entries_of(manifest)
    rows = (
        entry | {"text": f"do {'re ' * line}", "speaker": f"voice {voice}", "synthetic": True}
        for line, entry in enumerate(entries[:12])
        for voice in range(3)
    )
    return write_manifest(tmp_path / "synthetic.jsonl", rows)


def test_validation_holds_out_sentences_in_all_their_voices(synthetic, manifest):
    train, valid = Corpus([synthetic]).split(0.2)
    assert not {x.text for x in train} & {x.text for x in valid}
    assert len({x.speaker for x in valid}) == 3
    real, both = Corpus([manifest]), Corpus([synthetic, manifest])
    assert synthetic_share(both) == pytest.approx(1 - real.seconds.sum() / both.seconds.sum())


def test_finetune_follows_the_manifest(whisper, synthetic, tmp_path):
    settings = f"model.init={whisper}", f"data.train={synthetic}", "data.valid_fraction=0"
    with pytest.MonkeyPatch.context() as patch:  # random weights seem not to know the language
        patch.setattr("elocute.speech.finetune.trial.gets_wrong", lambda *_: False)
        run = elocute.train("finetune", *settings, "train.max_steps=2", out=tmp_path / "run")
    before, after = (elocute.load(model).state_dict() for model in (whisper, run))
    changed = {name for name in before if not torch.allclose(before[name], after[name], 0, 1e-6)}
    assert "attention.embedding.weight" in changed
    assert not any(name.startswith("encoder") for name in changed)
