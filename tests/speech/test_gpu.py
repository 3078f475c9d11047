import pytest

import elocute
from tests.loss.conftest import needs_gpu

pytestmark = needs_gpu


@pytest.mark.parametrize(("precision", "mode"), [("bf16", "exact"), ("fp16", "pruned")])
def test_a_deterministic_run_resumes_to_the_same_bits(tmp_path, settings, precision, mode):
    from tests.engine.toy import final_files

    options = (*settings, "train.device=cuda", "train.deterministic=true", "train.max_steps=30")
    options += (
        f"train.precision={precision}",
        f"model.head.loss.mode={mode}",
        "model.head.joiner.dropout=0.1",
    )
    whole = elocute.train("conformer-tiny", *options, out=tmp_path / "whole")
    for _ in range(2):
        parts = elocute.train(
            "conformer-tiny", *options, "train.job_steps=17", out=tmp_path / "parts"
        )
    assert final_files(parts) == final_files(whole)
    assert elocute.load(whole).encoder.blocks[0].attention.output.weight.any()  # it starts at zero
