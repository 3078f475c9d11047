import pytest
import torch

import elocute
from tests.corpora import entries_of, write_manifest
from tests.engine.toy import final_files
from tests.nemotron.models import PROMPTED
from tests.parakeet.models import SMALL
from tests.parakeet.test_finetuning import changed, finetuned

ONLY_THE_GRADIENT = "optim.weight_decay=0", "model.head.auto_fraction=0"


def taught_slots(model, source):
    before = elocute.load(source).prompted.prompt.hidden.weight
    moved = (model.prompted.prompt.hidden.weight - before)[:, model.encoder.width :]
    return (moved.abs().amax(0) > 1e-6).nonzero()[:, 0].tolist()


def test_each_row_teaches_its_own_prompt_and_a_new_language_takes_a_free_one(
    multilingual, manifest, tmp_path
):
    rows = [x | {"language": ("de", "sw")[i % 2]} for i, x in enumerate(entries_of(manifest))]
    data = write_manifest(tmp_path / "two.jsonl", rows)
    settings = *ONLY_THE_GRADIENT, "model.head.new_languages=sw", "train.blend=[0.5]"
    model = finetuned(multilingual, data, tmp_path / "run", *settings)
    assert taught_slots(model, multilingual) == [2, 7]
    assert model.head().prompts.slot("Swahili") == 7


def test_lora_adapts_the_blocks_under_the_locale_that_is_decoded(multilingual, manifest, tmp_path):
    settings = *ONLY_THE_GRADIENT, "train.lora.rank=2", "decode.language=en-GB", "data.languages=en"
    model = finetuned(multilingual, manifest, tmp_path / "run", *settings)
    names = {x for x in changed(model, multilingual) if x.startswith("encoder.")}
    assert "encoder.blocks.1.attention.query.weight" in names
    assert all(name.endswith(".weight") and "norm" not in name for name in names)
    assert taught_slots(model, multilingual) == [1]


def test_a_run_that_draws_latencies_and_prompts_resumes_to_the_same_weights(manifest, tmp_path):
    settings = "nemotron-tiny", f"data.train={manifest}", *PROMPTED, *SMALL
    settings += "train.max_steps=4", "model.head.new_languages=en", "data.languages=en"
    elocute.train(*settings, "train.job_steps=2", out=tmp_path / "parts")
    parts, whole = (elocute.train(*settings, out=tmp_path / x) for x in ("parts", "whole"))
    assert final_files(parts) == final_files(whole)


def test_a_mask_is_filled_with_the_mean_of_its_bin(english):
    encoder, lengths = elocute.load(english).encoder, torch.tensor([30])
    features, masked = torch.randn(1, 40, 80) - 10, torch.zeros(1, 40, 80, dtype=torch.bool)
    masked[0, 5:20] = True
    filled = features.clone()
    filled[0, 5:20] = features[0, :30].mean(0)
    torch.testing.assert_close(
        encoder(features, lengths, masked), encoder(filled, lengths), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("model.encoder.lookaheads=[1, 1]", "each once"),
        ("model.head.dictionary=[[en, 0]]", "must have auto"),
        ("model.head.new_languages=[a, b, c, d, e]", "too few for new_languages"),
        ("decode.latency_ms=100", "not trained for a latency of 100 ms"),
    ],
)
def test_a_mistaken_setting_is_refused(multilingual, tmp_path, setting, reason):
    with pytest.raises(elocute.ElocuteError, match=reason):
        elocute.convert(multilingual, setting, out=tmp_path / "run")
