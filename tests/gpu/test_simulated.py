"""A GPU's code path, on the simulator."""

import json

import pytest

from benchmarks.gpu.families import FAMILIES
from tests.gpu.scripts import needs_simulator, run_script

pytestmark = [pytest.mark.thorough, needs_simulator]


@pytest.fixture(scope="module")
def seen(tmp_path_factory, tone_run, manifest):
    pytest.importorskip("triton")
    folder = tmp_path_factory.mktemp("simulated")
    run_script("on_simulator", folder, tone_run, manifest.parent)
    return json.loads((folder / "seen.json").read_text())


@pytest.mark.parametrize("family", FAMILIES)
def test_a_step_reads_the_device_at_most_once(seen, family):
    assert len(seen[family]["reads"]) <= 1
    assert not seen[family]["slow_uploads"]


def test_each_micro_batch_of_a_transducer_has_one_read_which_is_the_losss(seen):
    assert ["triton/_backend.py" in read for read in seen["in halves"]["reads"]] == [True, True]
    assert not seen["in halves"]["slow_uploads"]


@pytest.mark.parametrize("family", [*FAMILIES, "in halves"])
def test_losses_and_gradients_are_the_cpus(seen, family):
    assert seen[family]["difference"] < 0.05  # it computes in bfloat16


@pytest.mark.parametrize(
    "family", ["Conformer transducer", "Whisper", "BERT", "tagger", "answerer"]
)
def test_attention_reaches_the_flash_kernel(seen, family):
    assert seen[family]["flash"]


def test_a_run_validates_resumes_and_streams(seen):
    records = [json.loads(line) for line in seen["run"]["log"].splitlines()]
    assert [record["step"] for record in records] == [2, 2]
    assert records[0]["loss"] > 0 and records[1]["valid_loss"] > 0


def test_searches_find_the_cpus_text_without_a_wait_for_each_label(seen):
    found = seen["decoding"]
    assert found["greedy"] == found["beam"] == found["ctc"] == found["expected"]
    assert max(len(text.split()) for text in found["greedy"]) > 2
    assert sum("greedy.py" in read for read in found["reads"]) == 3  # to start, to end, the tokens


def test_whispers_searches_do_not_wait_at_each_token(seen):
    for search in seen["searches"]:
        assert 3 * search["waits"] < search["steps"]


def test_a_search_through_cuda_graphs_finds_what_the_cpu_does(seen):
    graphs = seen["graphs"]
    assert graphs["replays"] > 50
    for (tokens, score, _), expected in zip(graphs["cuda"], graphs["cpu"], strict=True):
        assert (tokens, score) == (expected[0], pytest.approx(expected[1], abs=1e-3))


def test_a_graph_that_cannot_be_captured_or_is_wrong_is_not_used(seen):
    assert seen["captures"] == [True, False, False]


def test_an_lstm_keeps_the_small_gradients_that_torchs_loses_under_bf16(seen):
    assert seen["lstm"]["torch"] > 0.9
    assert seen["lstm"]["elocute"] < 1e-4


def test_attention_never_goes_to_cudnn_and_the_callers_switch_is_put_back(seen):
    hopper = seen["hopper"]
    assert set(hopper["training"]) == set(hopper["search"]) == {"other"}
    assert hopper["is_back"]


def test_the_untouched_model_has_been_scored_and_freed_when_the_new_one_comes(seen):
    assert seen["t4"]["before"]["valid_wer"] > 0
    assert seen["t4"]["used"] == [0]


def test_fp16_does_not_lose_its_first_step_to_the_loss_scale(seen):
    first = json.loads(seen["t4"]["log"].splitlines()[0])
    assert first["skipped_steps"] == 0
    assert first["grad_norm"] > 1  # so it overflows at a scale of 2**16


def test_scoring_goes_by_the_free_memory_and_halves_a_batch_that_fails(seen):
    plenty, little, less_than_it_seems = seen["little memory"]
    assert (plenty["failures"], little["failures"]) == (0, 0)
    assert less_than_it_seems["failures"] > 0
    for scores in (little, less_than_it_seems):
        assert scores["loss"] == pytest.approx(plenty["loss"], rel=0.01)


def test_the_probe_leaves_a_margin_but_refuses_no_batch_for_it(seen):
    whole, split = seen["just fits"]
    assert whole == 1 < split


def test_a_step_and_a_validation_that_run_out_of_memory_give_the_same_results(seen):
    for failures, difference in seen["runs out"].values():
        assert failures > 0
        assert difference < 0.01


def test_a_t4_loops_over_neither_utterances_nor_diagonals_and_adafactor_reads_nothing(seen):
    step = seen["step on t4"]
    assert step["efficient"] and not step["diagonals"]
    assert all(" at loss/" in read for read in step["reads"])
    assert step["difference"] < 0.05
