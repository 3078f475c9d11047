"""Faults that users of other trainers have met, as far as no other test has their input."""

import json
import math

import numpy as np
import pytest
import soundfile
import soxr
import torch

import elocute
from elocute.data.audio.reading import read_audio
from elocute.loss import transducer_loss
from tests.corpora import SMALL_MODEL, entries_of, sing, write_manifest
from tests.engine.toy import logged
from tests.export.test_exports import run_graph
from tests.loss import oracle
from tests.speech.test_task import first_batches, make_task


def train(folder, entries, *overrides):
    data = f"data.train={write_manifest(folder / 'm.jsonl', entries)}"
    brief = ("train.max_steps=4", "data.valid_fraction=0")
    return elocute.train("conformer-tiny", data, *SMALL_MODEL, *brief, *overrides, out=folder / "r")


def loss_and_gradient(case, rows):
    """Of some utterances, cut to their own sizes, by `enc`."""
    frames, lengths = case[5][rows], case[6][rows]
    enc = case.enc[rows, : frames.max()].detach().requires_grad_()
    pred, targets = case.pred[rows, : lengths.max() + 1], case.targets[rows, : lengths.max()]
    losses = transducer_loss(enc, pred, *case[2:4], targets, frames, lengths, reduction="none")
    return losses, torch.autograd.grad(losses.sum(), enc)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("frames", "lengths"),
    [([256] * 33, [63] * 33), ([3000] + [50] * 50, [400] + [8] * 50)],
    ids=["over 2**31 logits", "one long utterance, whose padded logits would take a terabyte"],
)
def test_a_huge_batch_gives_each_utterance_what_it_gets_alone(frames, lengths):
    case = oracle.make_case(frames, lengths, 8, 4096)
    together, alone = (loss_and_gradient(case, rows) for rows in (slice(None), slice(-1, None)))
    torch.testing.assert_close(together[0][-1:], alone[0])
    torch.testing.assert_close(together[1][-1:, : frames[-1]], alone[1], atol=1e-5, rtol=1e-4)
    uniform = transducer_loss(*case[:2], case.weight * 0, None, *case[4:], reduction="none")
    expected = [
        (t + u) * math.log(4096) - math.log(math.comb(t + u - 1, u))
        for t, u in zip(frames, lengths, strict=True)
    ]
    assert uniform.tolist() == pytest.approx(expected)


def test_the_ctc_loss_counts_what_it_skips(tmp_path, manifest, capsys):
    entries = entries_of(manifest)[:4]
    entries[2]["text"] = "do " * 40
    run = train(tmp_path, entries, "model.head.loss.topology=standard")
    assert "CTC loss skips 1 utterance(s)" in (err := capsys.readouterr().err)
    assert "m.jsonl:3 " in err
    assert logged(run)[-1]["skipped_steps"] == 0


def test_a_whole_batch_of_empty_transcripts(tmp_path, manifest, elocute_cli):
    silent = [entry | {"text": ""} for entry in entries_of(manifest)[:4]]
    run = train(tmp_path, silent, "tokenizer.alphabet=ab")
    assert math.isfinite(logged(run)[-1]["grad_norm"])
    scores = json.loads(elocute_cli("eval", run, "--data", tmp_path / "m.jsonl", "--json")[1])
    assert (scores["words"], scores["wer"]) == (0, scores["insertions"])


def test_mixed_formats_get_one_summary_and_one_duration(tmp_path, capsys):
    clip, entries = sing("do re"), []
    for rate, channels in ((16_000, 1), (44_100, 2), (8_000, 1)):
        stored = np.tile(soxr.resample(clip, 16_000, rate)[:, None], channels)
        soundfile.write(tmp_path / f"{rate}.wav", stored, rate)
        entries.append({"audio_filepath": f"{rate}.wav", "text": "do re"})
    data = f"data.train={write_manifest(tmp_path / 'm.jsonl', entries)}"
    task, _ = make_task(tmp_path, data, *SMALL_MODEL, "data.valid_fraction=0", "augment.speeds=1")
    lengths = first_batches(task, 0, 1)[0].audio_lengths.tolist()
    assert lengths == pytest.approx([len(clip)] * 3, abs=2)
    summary = "Converted to 16,000 Hz mono: 1 at 44,100 Hz with 2 channels, 1 at 8,000 Hz.\n"
    assert summary in capsys.readouterr().err


@pytest.mark.parametrize("segment", [{}, {"offset": 0}])
def test_an_mp3_that_is_shorter_than_listed(tmp_path, segment):
    soundfile.write(tmp_path / "a.mp3", np.resize(sing("do re"), 16_000), 16_000)
    entry = {"audio_filepath": "a.mp3", "text": "do re", "duration": 1.07, **segment}
    data = f"data.train={write_manifest(tmp_path / 'm.jsonl', [entry])}"
    task, _ = make_task(tmp_path, data, *SMALL_MODEL, "data.open_first=0", "augment.speeds=1")
    (batch,) = first_batches(task, 0, 1)
    assert batch.audio_lengths.tolist() == [16_000]
    assert task.loss_sums(batch)["transducer"].isfinite()


def test_errors_are_counted_against_the_text_as_written(tmp_path, manifest, tone_run, elocute_cli):
    entry = entries_of(manifest)[0]
    data = write_manifest(tmp_path / "m.jsonl", [entry | {"text": f"Über 5 {entry['text']}"}])
    scores = json.loads(elocute_cli("eval", tone_run, "--data", data, "--json")[1])
    assert (scores["deletions"], scores["words"]) == (2, 2 + len(entry["text"].split()))


@pytest.mark.thorough
def test_very_short_audio_gives_an_onnx_export_no_frames(tmp_path, tone_run):
    elocute.export(tone_run, "onnx", tmp_path)
    for count in (0, 100, 800):
        audio = sing("do")[None, :count]
        x, x_lens = run_graph(tmp_path / "features.onnx", audio=audio, audio_lens=[count])
        assert run_graph(tmp_path / "encoder.onnx", x=x, x_lens=x_lens)[1].tolist() == [0]


def test_resuming_does_not_decode_what_it_skips(tmp_path, manifest, monkeypatch):
    task, _ = make_task(tmp_path, f"data.train={manifest}", *SMALL_MODEL)
    reads = []
    monkeypatch.setattr(
        "elocute.data.loader.batching.read_audio", lambda *x: reads.append(x[0]) or read_audio(*x)
    )
    (batch,) = first_batches(task, 23, 1)
    assert reads == [example.audio for example in batch.examples]
