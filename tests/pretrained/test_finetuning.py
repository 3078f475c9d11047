"""The recipe `finetune`, LoRA and Adafactor."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
import yaml

import elocute
from elocute.config.section import replace_keys
from elocute.data.normalizing import TextStyle
from elocute.run.finetune import memory
from elocute.speech.finetune import trial
from elocute.store.folder import RunFolder
from tests.corpora import entries_of, sing, sound_folder, write_manifest
from tests.engine.toy import final_files, logged
from tests.pretrained.models import wav2vec2_folder

MANY_WINDOWS = ("model.head.windows.padded=0.1", "model.head.windows.joined=0.1")
QUICK = ("decode.max_tokens=8", "data.languages=sw")


@pytest.fixture
def whisper(light_whisper, monkeypatch):
    """Its random weights know no language, so they need no trial."""
    monkeypatch.setattr(trial, "gets_wrong", lambda *_: True)
    return light_whisper


def config_of(run):
    return yaml.safe_load((run / "config.yaml").read_text())


def test_it_prints_its_choices_and_scores_before_and_after(
    whisper, brief, manifest, tmp_path, elocute_cli
):
    shouted = [x | {"text": x["text"].upper()} for x in entries_of(manifest)]
    data = f"data.train={write_manifest(tmp_path / 'shouted.jsonl', shouted)}"
    settings = *brief, data, f"model.init={whisper}", "augment.time_masks=7"
    status, _, said = elocute_cli("train", "finetune", *settings, "--out", tmp_path / "run")
    assert status == 0
    assert "will write as the transcripts do, without capitals or punctuation" in said
    assert "data.lowercase=true  (the transcripts have one case only)" in said
    assert "augment.time_masks" not in said
    config = config_of(tmp_path / "run")
    assert (config["augment"]["time_masks"], config["features"]["padded"]) == (7, False)

    facts = elocute.info(tmp_path / "run")
    before, after = (facts[f"{x}_validation"]["valid_wer"] for x in ("untouched", "last"))
    assert f"before  WER {before:.1%}" in said
    assert f"after   WER {after:.1%}" in said
    assert f'data.languages=["{config["data"]["languages"][0]}"]  (' in said


def test_a_model_that_got_worse_says_so_whenever_it_is_used(tone_run, brief, tmp_path, elocute_cli):
    settings = *brief, f"model.init={tone_run}", "data.valid_fraction=0.3"
    said = elocute_cli("train", "finetune", *settings, "optim.lr=0.5", "--out", tmp_path / "bad")[2]
    assert "is worse on validation than the model that it started from" in said
    assert "is worse on validation" in elocute_cli("eval", tmp_path / "bad")[2]
    said = elocute_cli("train", "finetune", *settings, "optim.lr=1e-9", "--out", tmp_path / "same")[
        2
    ]
    assert "before  WER" in said
    assert "is worse" not in said
    assert config_of(tmp_path / "same")["model"]["head"]["loss"]["topology"] == "one_per_frame"


def test_it_needs_a_model(brief, tmp_path):
    with pytest.raises(elocute.ElocuteError, match="no model to fine-tune"):
        elocute.train("finetune", *brief, out=tmp_path)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("whisper", (*MANY_WINDOWS, "train.activation_checkpointing=true")),
        (
            "whisper",
            ("train.lora.rank=2", "train.ema_decay=0.5", "train.precision=bf16", "train.blend=0.5"),
        ),
        ("whisper", ("optim.name=adafactor", "data.cache=true")),
        ("wav2vec2", ("augment.time_fraction=0.2", "train.activation_checkpointing=true")),
    ],
    ids=["windows", "lora", "adafactor", "wav2vec2"],
)
def test_it_resumes_to_the_same_bits(request, brief, tmp_path, family, options):
    settings = *brief, *QUICK, *options, f"model.init={request.getfixturevalue(family)}"
    elocute.train("finetune", *settings, out=tmp_path / "whole")
    for _ in range(2):
        elocute.train("finetune", *settings, "train.job_steps=3", out=tmp_path / "parts")
    assert final_files(tmp_path / "parts") == final_files(tmp_path / "whole")
    assert logged(tmp_path / "parts") == logged(tmp_path / "whole")
    assert logged(tmp_path / "whole")[0]["skipped_steps"] == 0
    assert RunFolder(tmp_path / "parts").baseline() == RunFolder(tmp_path / "whole").baseline()


def test_a_choice_yields_to_the_user_on_resuming(wav2vec2, brief, tmp_path):
    settings = *brief, f"model.init={wav2vec2}", "train.job_steps=2"
    elocute.train("finetune", *settings, out=tmp_path)
    assert config_of(tmp_path)["optim"]["lr"] != 0.007
    elocute.train("finetune", *settings, "optim.lr=0.007", out=tmp_path)
    assert config_of(tmp_path)["optim"]["lr"] == 0.007


def test_micro_batches_give_the_whole_batchs_gradient(whisper, brief, tmp_path):
    norms = []
    for count in (1, 3):
        settings = *brief, *QUICK, *MANY_WINDOWS, f"model.init={whisper}", "train.max_steps=1"
        settings += "data.batch_size=12", f"train.gradient_accumulation_steps={count}"
        run = elocute.train(
            "finetune", *settings, "data.valid_fraction=0", out=tmp_path / str(count)
        )
        norms.append(logged(run)[0]["grad_norm"])
    assert norms[0] == pytest.approx(norms[1], rel=1e-4)


@pytest.mark.parametrize("family", ["whisper", "wavlm"])
def test_lora_stores_little_and_loads_as_the_plain_model_that_it_trained(
    whisper, brief, tmp_path, family
):
    source = whisper if family == "whisper" else wav2vec2_folder(tmp_path / "source", "WavLM")
    audio = torch.from_numpy(sing("do re"))[None], torch.tensor([len(sing("do re"))])
    heard = []

    class Listener(elocute.Callback):
        def on_end(self, state):
            heard.append(state.model.eval()(*audio)[0])

    settings = *brief, *QUICK, f"model.init={source}", "train.lora.rank=2", "optim.lr=0.02"
    run = elocute.train("finetune", *settings, out=tmp_path / "run", callbacks=[Listener()])
    model, untouched = elocute.load(run), elocute.load(source)
    torch.testing.assert_close(model(*audio)[0], heard[0], atol=1e-4, rtol=0)
    before, after = untouched.state_dict(), model.state_dict()
    assert before.keys() == after.keys()
    changed = {name for name in before if not before[name].equal(after[name])}
    stored = safetensors.torch.load(final_files(run)["model.safetensors"])
    adapted = {name.replace("lora_up", "weight") for name in stored if "lora_up" in name}
    assert changed - {"ctc.weight", "ctc.bias"} == adapted != set()
    assert not adapted & stored.keys()

    (frozen,) = (run / "checkpoints").glob("frozen-*")
    frozen.write_bytes(frozen.read_bytes()[:-1] + b"!")
    with pytest.raises(elocute.ElocuteError, match="no whole checkpoint"):
        elocute.load(run)


@pytest.mark.parametrize(
    ("bytes_a_parameter", "expected"),
    [(100, ("adamw", 0, False)), (16.5, ("adafactor", 0, True)), (11, ("adamw", 16, True))],
    ids=["roomy", "as large-v3 in 24 GiB", "as large-v3 in 16 GiB"],
)
def test_it_fits_the_gpu(wav2vec2, brief, tmp_path, monkeypatch, bytes_a_parameter, expected):
    size = sum(elocute.info(wav2vec2)["weights"].values())
    monkeypatch.setattr(memory, "_gpu_bytes", lambda _: int(bytes_a_parameter * size))
    config = config_of(elocute.train("finetune", *brief, f"model.init={wav2vec2}", out=tmp_path))
    train = config["train"]
    chosen = config["optim"]["name"], train["lora"]["rank"], train["activation_checkpointing"]
    assert chosen == expected


@pytest.mark.parametrize(
    ("family", "head"), [("whisper", "ctc"), ("whisper", "transducer"), ("wav2vec2", "attention")]
)
def test_any_head_trains_on_any_pretrained_encoder(request, brief, tmp_path, family, head):
    source = request.getfixturevalue(family)
    settings = *brief, *QUICK, f"model.init={source}", f"model.head={head}", "train.log_every=10"
    run = elocute.train("finetune", *settings, "train.max_steps=30", "optim.lr=1e-3", out=tmp_path)
    model = elocute.load(run)
    assert (list(model.heads), model.encoder.width) == ([head], 16)
    assert len(model.tokenizer) < 30
    first, *_, last = (x["loss"] for x in logged(run) if "loss" in x)
    assert last < first


def test_a_classifier_takes_all_of_whispers_blocks(whisper, tmp_path):
    data = f"data.train={sound_folder(tmp_path / 'sounds')}"
    settings = data, f"model.init={whisper}", "train.max_steps=60"
    model = elocute.load(elocute.train("audio-classifier", *settings, out=tmp_path / "run"))
    assert model.classifier.in_features == 2 * 16
    assert [x.label for x in model.classify([sing("do", seed=50), sing("mi", seed=51)])] == [
        "do",
        "mi",
    ]


def test_utterances_that_whisper_cannot_hold_are_left_out_by_name(
    whisper, brief, manifest, tmp_path, elocute_cli
):
    entries = entries_of(manifest)
    entries[0]["text"] = "xq " * 50
    data = (
        f"data.train={write_manifest(tmp_path / 'wordy.jsonl', entries)}",
        "data.valid_fraction=0",
    )
    settings = *brief, *data, f"model.init={whisper}", "decode.language=sw"
    status, _, said = elocute_cli("train", "finetune", *settings, "--out", tmp_path / "run")
    assert status == 0
    assert "1 utterance(s) are left out, being over the model's 88 tokens" in said
    assert "nothing will show if training makes it worse" in said
    assert config_of(tmp_path / "run")["model"]["head"]["language"] == "sw"


@pytest.mark.parametrize(
    ("transcripts", "comparable"),
    [
        (["IT'S ONE", "TWO"], "it's twenty one ok"),
        (["it's twenty-one"], "it's twenty-one ok"),
        (["It's one, ok?", "Twenty-two."], "It's twenty-one, OK?"),
    ],
)
def test_the_untouched_model_is_scored_in_the_transcripts_style(transcripts, comparable):
    assert TextStyle.of(transcripts).comparable("It\u2019s twenty-one, OK?") == comparable


def test_eval_points_to_normalize_when_case_is_what_differs(
    tone_run, manifest, tmp_path, elocute_cli
):
    entries = [x | {"text": x["text"].upper() + "."} for x in entries_of(manifest)]
    data = write_manifest(tmp_path / "shouted.jsonl", entries)
    _, out, said = elocute_cli("eval", tone_run, "--data", data, "--normalize", "--json")
    assert "--normalize" not in said
    said = elocute_cli("eval", tone_run, "--data", data)[2]
    assert f"--normalize gives a WER of {json.loads(out)['wer']:.1%}" in said


@pytest.mark.thorough
@pytest.mark.parametrize(
    "layout", [pytest.param("parallel.dp=2", marks=pytest.mark.slow), "parallel.fsdp=2"]
)
def test_two_processes_train_lora_as_one_does(whisper, brief, tmp_path, layout):
    settings = *brief, *QUICK, *MANY_WINDOWS, f"model.init={whisper}", "train.lora.rank=2"
    settings += ("train.blend=[0.5,0.9]",)
    settings += ("train.precision=fp32",)  # some CPUs would get bf16, whose rounding differs
    one = elocute.load(elocute.train("finetune", *settings, out=tmp_path / "one"))
    two = elocute.load(elocute.train("finetune", *settings, layout, out=tmp_path / "two"))
    torch.testing.assert_close(one.state_dict(), two.state_dict(), atol=2e-4, rtol=0)


def test_a_new_classifier_is_right_before_any_learning(whisper, tmp_path):
    data = f"data.train={sound_folder(tmp_path / 'sounds')}"
    settings = data, f"model.init={whisper}", "train.max_steps=1", "optim.lr=1e-12"
    run = elocute.train("audio-classifier", *settings, out=tmp_path / "run")
    assert elocute.evaluate(run, tmp_path / "sounds").metrics["accuracy"] == 1


def test_a_tuned_whisper_reads_long_files_in_segments_of_several_phrases(whisper, brief, tmp_path):
    run = elocute.train("finetune", *brief, f"model.init={whisper}", out=tmp_path / "run")
    model = elocute.load(run)
    phrases = [np.concatenate([sing("do re mi fa", seed=n), np.zeros(12_000)]) for n in range(18)]
    seconds = []
    model.register_forward_pre_hook(lambda _, inputs: seconds.extend(inputs[1] / 16_000))
    tones = [np.concatenate(phrases).astype(np.float32)]
    assert (model.transcribe(tones), seconds) == ([""], [])  # the detector hears no speech
    model.decode = replace_keys(model.decode, vad=False, guards=False)  # its loops would be halved
    model.transcribe(tones)
    assert len(seconds) == 3
    assert 12 < max(seconds) <= 15


def test_noise_with_no_text_teaches_whisper_that_nobody_speaks(whisper, brief, manifest, tmp_path):
    settings = *brief, f"model.init={whisper}", "train.max_steps=30", "optim.lr=1e-2"
    settings += "model.head.windows.silent=1", "decode.beam=1", "keep.knowledge=false"
    model = elocute.load(elocute.train("finetune", *settings, out=tmp_path / "run"))
    hiss = np.random.default_rng(0).normal(0, 0.1, 16_000).astype(np.float32)
    hiss *= np.linspace(0.1, 1, len(hiss))  # a steady one gives no text with any model
    assert elocute.load(whisper).transcribe([hiss]) != [""]
    assert model.transcribe([hiss]) == [""]
