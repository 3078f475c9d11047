"""The CTC head, as the main head and beside another, and moving from one head to the other."""

import json
import shutil

import jiwer
import numpy as np
import pytest
import soundfile
import torch
import yaml

import elocute
from elocute.data.audio.reading import read_audio
from elocute.data.loader.padding import pad
from tests.corpora import (
    copy_of_run,
    ctc_tone_run,
    entries_of,
    recital_file,
    sing,
    small_model,
    streaming_tone_run,
    write_manifest,
)
from tests.engine.toy import final_files, logged
from tests.speech.test_ctc_search import brute_force, collapse
from tests.speech.test_search import STREAMING
from tests.speech.test_task import assert_accumulation_changes_nothing, first_batches, make_task
from tests.speech.test_transducer import ENCODERS, random_model

CTC = "model.head=ctc"
BARELY_TRAINS = ("optim.lr=1e-9", "train.max_steps=1", "train.device=cpu", "data.cache=false")


@pytest.fixture(scope="module")
def ctc_run(made_once, manifest):
    return ctc_tone_run(made_once, manifest)


def parts_of(model):
    return {name.partition(".")[0] for name in model.state_dict()}


def stored_model_config(run):
    return yaml.safe_load((run / "config.yaml").read_text())["model"]


def paths_and_texts(manifest):
    entries = entries_of(manifest)
    return [entry["audio_filepath"] for entry in entries], [entry["text"] for entry in entries]


def log_probs_of(model, samples):
    """In float64, from the layer's weights."""
    with torch.no_grad():
        (frames,), (count,) = model(*pad([samples], torch.float32))
        logits = frames[:count].double() @ model.ctc.weight.double().T + model.ctc.bias
    return logits.log_softmax(1)


def greedy_ctc_text(model, samples):
    symbols = log_probs_of(model, samples).argmax(1).tolist()
    tokens, _ = collapse(symbols, model.tokenizer.unknown)
    return model.tokenizer.decode(tokens)


def make_talkative(model, samples):
    """Gives a random model a CTC layer whose likeliest symbol changes from frame to frame."""
    (frames,), _ = model(*pad([samples], torch.float32))
    # The largest components of the frames drift slowly, so the layer reads the next ones.
    _, spreads, directions = torch.linalg.svd(frames - frames.mean(0), full_matrices=False)
    rows = slice(5, 5 + len(model.tokenizer))
    model.ctc.weight.copy_(directions[rows] / spreads[rows, None])
    model.ctc.bias.copy_(-model.ctc.weight @ frames.mean(0))


def ctc_log_likelihood(model, samples, text):
    log_probs, tokens = log_probs_of(model, samples), model.tokenizer.encode(text)
    sizes = [len(log_probs)], [len(tokens)]
    loss = torch.nn.functional.ctc_loss(log_probs, torch.tensor(tokens), *sizes, reduction="sum")
    return -loss.item()


def test_a_ctc_recogniser_learns_and_holds_nothing_of_a_transducer(ctc_run):
    assert logged(ctc_run)[-1]["valid_wer"] < 0.1
    assert parts_of(elocute.load(ctc_run)) == {"encoder", "ctc"}
    stored = stored_model_config(ctc_run)
    assert stored["head"] == {"kind": "ctc", "weight": 1.0}
    assert not stored.get("aux_heads")
    terms = {key for record in logged(ctc_run) for key in record if key.startswith("loss_")}
    assert terms - {"loss_scale"} == {"loss_ctc"}


def test_the_loss_sums_every_alignment():
    model = random_model(CTC)
    texts = [[2, 3, 4], [3, 3], [], [4], [2, 2, 2]]
    frames, lengths = torch.randn(5, 5, 32), torch.tensor([5, 3, 4, 1, 5])
    tokens, token_lengths = pad(texts, torch.int64)
    losses = model.head().loss(frames, lengths, tokens, token_lengths)
    log_probs = model.ctc.double()(frames.double()).log_softmax(2)
    expected = [
        -brute_force(row[:length])[tuple(text)]
        for row, length, text in zip(log_probs, lengths, texts, strict=True)
    ]
    assert losses.tolist() == pytest.approx(expected, rel=1e-5)


def test_frames_needed_is_the_length_of_the_shortest_alignment():
    head = random_model(CTC).head()
    spelt = [brute_force(torch.zeros(frames, 3)) for frames in range(1, 7)]
    for tokens in spelt[-1]:
        fewest = next(frames for frames, texts in enumerate(spelt, 1) if tokens in texts)
        assert head.frames_needed(tokens) == fewest


@pytest.mark.parametrize("is_auxiliary", [False, True])
def test_eval_and_transcribe_give_the_ctc_layers_text_and_loss(
    ctc_run, tone_run, manifest, elocute_cli, is_auxiliary
):
    run, flags = (tone_run, ["--head", "ctc"]) if is_auxiliary else (ctc_run, [])
    head = "ctc" if is_auxiliary else None
    model = elocute.load(run)
    paths, texts = paths_and_texts(manifest)
    clips = [read_audio(path, 16_000) for path in paths]
    expected = [greedy_ctc_text(model, clip) for clip in clips]
    assert jiwer.wer(texts, expected) < 0.1
    assert model.transcribe(paths, head=head) == expected
    assert [x.text for x in elocute.transcribe(run, paths, head=head)] == expected
    lines = elocute_cli("transcribe", run, *paths, "--json", *flags)[1].splitlines()
    assert [json.loads(line)["text"] for line in lines] == expected

    likelihoods = [ctc_log_likelihood(model, *pair) for pair in zip(clips, texts, strict=True)]
    scores = json.loads(elocute_cli("eval", run, "--data", manifest, "--json", *flags)[1])
    assert scores["wer"] == jiwer.wer(texts, expected)
    assert scores["loss"] == pytest.approx(-np.mean(likelihoods), abs=1e-5, rel=1e-3)
    assert elocute.evaluate(run, manifest, head=head).metrics["loss"] == scores["loss"]
    searched = elocute_cli("eval", run, "--data", manifest, "--json", "--beam", 4, *flags)[1]
    assert json.loads(searched)["wer"] < 0.1


def test_a_beams_best_score_is_the_texts_likelihood(ctc_run, elocute_cli, tmp_path):
    soundfile.write(tmp_path / "a.wav", clip := sing("do mi fa"), 16_000, "FLOAT")
    model = elocute.load(ctc_run)
    command = "transcribe", ctc_run, tmp_path / "a.wav", "--json", "--beam", 16, "--nbest", 3
    nbest = [(x["text"], x["score"]) for x in json.loads(elocute_cli(*command)[1])["nbest"]]
    assert nbest == model.recognize([tmp_path / "a.wav"], beam=16)[0].alternatives[:3]
    texts, scores = zip(*nbest, strict=True)
    assert (texts[0], len(set(texts))) == ("do mi fa", 3)
    assert list(scores) == sorted(scores, reverse=True)
    assert scores[0] == pytest.approx(ctc_log_likelihood(model, clip, "do mi fa"), abs=0.01)


def test_a_hot_word_earns_its_bonus(ctc_run, elocute_cli, tmp_path):
    soundfile.write(tmp_path / "a.wav", sing("mi do mi"), 16_000)
    model = elocute.load(ctc_run)
    (plain,) = model.recognize([tmp_path / "a.wav"], beam=16)
    (favoured,) = model.recognize([tmp_path / "a.wav"], beam=16, hot_words=["MI"])
    expected = dict(plain.alternatives)["mi do mi"] + 2 * 2
    assert dict(favoured.alternatives)["mi do mi"] == pytest.approx(expected, abs=0.01)
    flags = "--json", "--nbest", 16, "--hot-word", "MI"
    nbest = json.loads(elocute_cli("transcribe", ctc_run, tmp_path / "a.wav", *flags)[1])["nbest"]
    assert [(x["text"], x["score"]) for x in nbest] == favoured.alternatives


@pytest.mark.parametrize("beam", [1, 4])
def test_a_long_file_is_cut_and_its_words_are_timed(ctc_run, elocute_cli, tmp_path, beam):
    phrases = recital_file(path := tmp_path / "recital.flac", 45)
    (transcript,) = elocute.load(ctc_run).recognize([path], beam=beam)
    heard = [
        " ".join(word.text for word in transcript.words if start - 0.1 <= word.start < end)
        for _, start, end in phrases
    ]
    assert jiwer.wer([text for text, _, _ in phrases], heard) < 0.1
    out = elocute_cli("transcribe", ctc_run, path, "--json", "--timestamps", "--beam", beam)[1]
    words = [(x["word"], x["start"], x["end"]) for x in json.loads(out)["words"]]
    assert words == transcript.words


@pytest.mark.parametrize("settings", STREAMING)
def test_a_ctc_stream_equals_the_whole_file_however_it_is_cut(settings):
    model = random_model(*settings, CTC)
    draw = np.random.default_rng(0)
    speech = sing("do re mi fa " * 2)
    make_talkative(model, speech)
    for length in (0, 50, 700, 5000, 12_345, len(speech)):
        (whole,) = model.recognize([speech[:length]])
        assert whole.text == greedy_ctc_text(model, speech[:length])
        stream = model.stream()
        cuts = np.sort(draw.integers(0, length + 1, 12))
        partial = [stream.accept(chunk) for chunk in np.split(speech[:length], cuts)]
        assert (stream.finish(), stream.words) == (whole.text, whole.words)
        assert all(whole.text.startswith(text) for text in partial)
    assert len(partial[-1]) > 5


def test_the_chosen_head_decodes_a_stream():
    clip = sing("do re mi fa")

    def streamed(model, **options):
        stream = model.stream(**options)
        stream.accept(clip)
        return stream.finish()

    model = random_model(*STREAMING[0])
    configured = random_model(*STREAMING[0], "decode.head=ctc")
    expected = greedy_ctc_text(model, clip)
    assert streamed(model, head="ctc") == streamed(configured) == expected != streamed(model)
    assert configured.transcribe([clip]) == [expected]
    assert streamed(configured, head="transducer") == streamed(model)


@pytest.mark.thorough
def test_a_trained_auxiliary_head_streams(made_once, manifest):
    model = elocute.load(streaming_tone_run(made_once, manifest))
    paths, texts = paths_and_texts(manifest)
    streamed = []
    for path in paths:
        stream = model.stream(head="ctc")
        for chunk in np.array_split(read_audio(path, 16_000), 5):
            stream.accept(chunk)
        streamed.append(stream.finish())
    assert streamed == model.transcribe(paths, head="ctc")
    assert jiwer.wer(texts, streamed) < 0.1


def test_decode_head_chooses_what_validation_scores(tmp_path, manifest, settings):
    options = f"data.valid={manifest}", "decode.head=ctc", "train.ema_decay=0"
    run = elocute.train("conformer-tiny", *settings, *options, out=tmp_path)
    losses = {
        head: elocute.evaluate(run, head=head).metrics["loss"] for head in ("ctc", "transducer")
    }
    assert logged(run)[-1]["valid_loss"] == pytest.approx(losses["ctc"])
    assert losses["transducer"] != pytest.approx(losses["ctc"])


@pytest.mark.parametrize(
    "command",
    [
        "transcribe {run} {audio} --head transducer",
        "eval {run} --head transducer",
        "export {run} --format onnx --out {tmp}/out --head transducer",
        "train conformer-tiny data.train={data} model.head=ctc decode.head=transducer --out {tmp}",
    ],
)
def test_an_absent_head_gets_a_short_error(ctc_run, manifest, tmp_path, elocute_cli, command):
    places = {"run": ctc_run, "audio": manifest.parent / "0.wav", "data": manifest, "tmp": tmp_path}
    status, out, err = elocute_cli(*(word.format(**places) for word in command.split()))
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert err.startswith("error: ")
    assert "no head transducer" in err
    assert "it has ctc" in err
    assert not list(tmp_path.iterdir())


def test_an_absent_head_is_refused_in_python():
    model = random_model(*STREAMING[0], "model.aux_heads.ctc=null")
    with pytest.raises(elocute.ElocuteError, match="no head ctc; it has transducer"):
        model.transcribe([sing("do")], head="ctc")
    with pytest.raises(elocute.ElocuteError, match="no head ctc; it has transducer"):
        model.stream(head="ctc")


@pytest.mark.parametrize("encoder", ["conformer", "streaming", "lstm", "tfasr"])
def test_ctc_trains_on_each_encoder_and_resumes_to_the_same_bits(tmp_path, settings, encoder):
    options = small_model(*settings, *ENCODERS[encoder], CTC)
    whole = elocute.train("conformer-tiny", *options, out=tmp_path / "whole")
    for _ in range(2):
        parts = elocute.train(
            "conformer-tiny", *options, "train.job_steps=4", out=tmp_path / "parts"
        )
    assert final_files(parts) == final_files(whole)
    assert logged(whole)[0]["skipped_steps"] == 0
    model, clip = elocute.load(whole), sing("do re")
    assert model.transcribe([clip]) == [greedy_ctc_text(model, clip)]


def test_a_run_does_not_resume_under_another_head(tmp_path, settings):
    elocute.train("conformer-tiny", *settings, "train.job_steps=1", out=tmp_path)
    with pytest.raises(elocute.ElocuteError, match=r'model\.head\.kind: "transducer" -> "ctc"'):
        elocute.train("conformer-tiny", *small_model(*settings, CTC), out=tmp_path)


def test_micro_batches_give_the_whole_batchs_gradient(tmp_path, manifest, settings):
    entries = entries_of(manifest)[:4]
    entries[0]["text"] = ""
    data = f"data.train={write_manifest(tmp_path / 'm.jsonl', entries)}"
    options = CTC, "model.dropout=0", "data.valid_fraction=0"
    task, config = make_task(tmp_path, *small_model(*settings, data, *options))
    (batch,) = first_batches(task, 0, 1)
    assert task.terms(batch) == {"ctc": (1.0, 4)}
    assert_accumulation_changes_nothing(task, config, batch)


@pytest.mark.parametrize("is_main", [True, False])
def test_an_utterance_too_short_for_ctc(tmp_path, manifest, settings, capsys, is_main):
    """It has a frame for each token, but none for the blanks between them."""
    soundfile.write(tmp_path / "hurried.wav", sing("do re")[:8000], 16_000)  # 11 frames
    entries = [*entries_of(manifest)[:3], {"audio_filepath": "hurried.wav", "text": "do " * 8}]
    data = f"data.train={write_manifest(tmp_path / 'm.jsonl', entries)}"
    options = "augment.speeds=1", "data.valid_fraction=0", "model.dropout=0", *[CTC] * is_main
    task, _ = make_task(tmp_path, *small_model(*settings, data, *options))
    assert len(task.model.tokenizer.encode("do " * 8)) == 8
    (batch,) = first_batches(task, 0, 1)
    counts = {name: term.total for name, term in task.terms(batch).items()}
    assert counts == ({"ctc": 3} if is_main else {"transducer": 4, "ctc": 3})
    (warning,) = (text for text in capsys.readouterr().err.split("warning: ") if "hurried" in text)
    assert ("are left out" if is_main else "CTC loss skips 1 ") in warning

    others = [row for row, example in enumerate(batch.examples) if "hurried" not in example.audio]
    expected = task.loss_sums(batch.select(torch.tensor(others)))["ctc"]
    loss = task.loss_sums(batch)["ctc"]
    torch.testing.assert_close(loss, expected)
    assert torch.autograd.grad(loss, task.model.ctc.weight)[0].isfinite().all()


def test_a_transducer_trains_beside_a_ctc_head(tmp_path, manifest, settings):
    beside = "model.aux_heads.transducer={weight: 0.25, joiner: {width: 8}, predictor: {width: 8}}"
    run = elocute.train(
        "conformer-tiny", *small_model(*settings, CTC, beside), out=tmp_path / "run"
    )
    record = logged(run)[0]
    assert record["loss"] == pytest.approx(record["loss_ctc"] + 0.25 * record["loss_transducer"])
    model = elocute.load(run)
    assert list(model.heads) == ["ctc", "transducer"]
    assert parts_of(model) == {"encoder", "ctc", "predictor", "joiner"}
    assert model.joiner.output.in_features == 8
    clip = sing("do re")
    model.joiner.output.bias.data[model.tokenizer.encode("fa")] = 50
    assert model.transcribe([clip]) == [greedy_ctc_text(model, clip)]
    assert set(model.transcribe([clip], head="transducer")[0].split()) == {"fa"}


def started_from(source, out, manifest, *overrides):
    settings = f"data.train={manifest}", f"model.init={source}", *BARELY_TRAINS, *overrides
    return elocute.load(elocute.train("conformer-tiny", *settings, out=out))


def assert_same_parts(new, old, *parts):
    for part in parts:
        torch.testing.assert_close(*(x.get_submodule(part).state_dict() for x in (new, old)))


def test_a_transducers_auxiliary_head_can_become_the_main_one(tmp_path, manifest, tone_run):
    new = started_from(tone_run, tmp_path, manifest, CTC)
    assert parts_of(new) == {"encoder", "ctc"}
    assert_same_parts(new, elocute.load(tone_run), "encoder", "ctc")


def test_the_head_is_inherited_unless_one_is_chosen(tmp_path, manifest, ctc_run):
    source = copy_of_run(ctc_run, tmp_path / "source")
    options = "train.max_steps=2", "train.job_steps=1"
    started_from(source, tmp_path / "inherited", manifest, *options)
    shutil.rmtree(source)  # resuming does not need it
    new = started_from(source, tmp_path / "inherited", manifest, *options)
    assert parts_of(new) == {"encoder", "ctc"}
    assert stored_model_config(tmp_path / "inherited")["head"]["kind"] == "ctc"
    assert_same_parts(new, elocute.load(ctc_run), "encoder", "ctc")

    new = started_from(ctc_run, tmp_path / "chosen", manifest, "model.head=transducer")
    assert list(new.heads) == ["transducer", "ctc"]
    assert_same_parts(new, elocute.load(ctc_run), "encoder", "ctc")


def test_an_auxiliary_transducer_keeps_its_shape_in_a_new_run(tmp_path, manifest, settings):
    beside = "model.aux_heads.transducer={joiner: {width: 8}, predictor: {width: 8}}"
    source = elocute.train(
        "conformer-tiny", *small_model(*settings, CTC, beside), out=tmp_path / "source"
    )
    for name, choice in {
        "beside": "model.aux_heads.transducer.weight=0.5",
        "main": "model.head=transducer",
    }.items():
        new = started_from(source, tmp_path / name, manifest, choice)
        assert_same_parts(new, elocute.load(source), "encoder", "ctc", "predictor", "joiner")


def test_a_transducer_keeps_its_shape_as_an_auxiliary_head(tmp_path, manifest, tone_run):
    new = started_from(tone_run, tmp_path, manifest, CTC, "model.aux_heads.transducer.weight=0.5")
    assert list(new.heads) == ["ctc", "transducer"]
    assert_same_parts(new, elocute.load(tone_run), "encoder", "ctc", "predictor", "joiner")


def test_a_new_vocabulary_keeps_the_known_tokens_rows(tmp_path, manifest, ctc_run):
    entries = [x | {"text": x["text"].replace("do", "dö")} for x in entries_of(manifest)]
    new = started_from(ctc_run, tmp_path / "run", write_manifest(tmp_path / "m.jsonl", entries))
    old = elocute.load(ctc_run)
    new_pieces, old_pieces = new.tokenizer.pieces(), old.tokenizer.pieces()
    known = [piece for piece in new_pieces if piece in old_pieces]
    new_rows, old_rows = ([pieces.index(x) for x in known] for pieces in (new_pieces, old_pieces))
    assert new_rows != old_rows
    assert 3 < len(known) < len(new_pieces)
    torch.testing.assert_close(new.ctc.weight[new_rows], old.ctc.weight[old_rows])
    torch.testing.assert_close(new.ctc.bias[new_rows], old.ctc.bias[old_rows])


@pytest.mark.parametrize(("part", "term"), [("joiner", "transducer"), ("ctc", "ctc")])
def test_a_shared_module_is_the_one_that_each_tasks_head_uses(tmp_path, settings, part, term):
    tasks = "tasks.a.weight=1", "tasks.b.weight=1", "multitask.schedule=round_robin"
    options = *settings, *tasks, f"multitask.share={part}"
    task, _ = make_task(tmp_path / "built", *options)
    shared = list(task.model["a"].get_submodule(part).parameters())
    batches = first_batches(task, 0, 2)
    assert [name for name, _ in batches] == ["a", "b"]
    for name, batch in batches:
        gradients = torch.autograd.grad(task.loss_sums((name, batch))[f"{name}/{term}"], shared)
        assert all(gradient.any() for gradient in gradients)

    run = elocute.train("conformer-tiny", *options, out=tmp_path / "run")
    first, second = (elocute.load(run, task=name) for name in "ab")
    assert_same_parts(first, second, part)
    assert not torch.equal(first.predictor.mix.weight, second.predictor.mix.weight)
