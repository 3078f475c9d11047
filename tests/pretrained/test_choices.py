"""What `finetune` chooses holds under several tasks, several heads, nulls and layouts."""

import gc
import re
import weakref
from collections import Counter

import pytest
import torch

import elocute
from elocute.data.corpus.index.building import CachedIndex
from elocute.run import starting
from elocute.run.finetune.choices import combine_advice
from elocute.run.finetune.memory import Gpus, Size, advise_on_memory, busy_seconds
from elocute.run.finetune.tuning import FineTuning
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.run.resolve.resolving import read_sources, resolve
from elocute.speech.advice import Advice
from elocute.speech.finetune import choices as finetuning
from elocute.speech.finetune import trial
from elocute.speech.finetune.detection import Detection, Detector
from elocute.store.folder import RunFolder
from tests.corpora import entries_of, write_manifest

LARGE_V3 = Size(1_543_000_000, 1_543_000_000)
T4, RTX_4090, A100, H100 = (int(x * 2**30) for x in (14.7, 23.6, 39.4, 79.1))


def config_with(*settings):
    return build_config(draft_of("finetune", settings))


def chosen_under(*settings):
    request = config_with(*settings)
    sources = read_sources(request)
    tuning = FineTuning(sources, torch.device("cpu"), 1)
    config, inherited, chosen = resolve(request, sources, tuning.choose)
    assert not inherited.keys() & chosen.keys()
    return config.settings()


@pytest.mark.parametrize(
    ("gpus", "settings", "expected"),
    [
        (Gpus(1, H100), (), ""),
        (Gpus(1, A100), (), "checkpointing"),
        (Gpus(1, RTX_4090), (), "checkpointing adafactor"),
        (Gpus(1, T4), (), "checkpointing lora"),
        (Gpus(4, RTX_4090), ("parallel.strategy=fsdp",), ""),
        (Gpus(2, RTX_4090), ("parallel.strategy=fsdp",), "checkpointing"),
        (Gpus(2, T4), ("parallel.strategy=fsdp",), "checkpointing"),
        (Gpus(8, T4), ("parallel.strategy=fsdp",), ""),
        (Gpus(4, T4), ("parallel.fsdp=2",), "checkpointing"),
        (Gpus(2, T4 // 2), ("parallel.fsdp=2",), "checkpointing lora"),
        (Gpus(2, A100), ("parallel.strategy=ddp",), "checkpointing adafactor"),
        (Gpus(2, RTX_4090), ("parallel.strategy=ddp",), "checkpointing lora"),
        (Gpus(1, A100), ("train.ema_decay=0.99",), "checkpointing adafactor"),
        (Gpus(3, T4), ("parallel.strategy=parameter_server",), "checkpointing"),
        (Gpus(1, RTX_4090), ("optim.name=adamw",), "checkpointing lora"),
        (Gpus(1, RTX_4090), ("optim.betas=[0.9,0.999]",), "checkpointing lora"),
        (Gpus(1, RTX_4090), ("optim.name=adafactor",), "checkpointing"),
        (Gpus(1, T4), ("train.lora.rank=0",), "checkpointing adafactor"),
        (Gpus(1, RTX_4090), ("train.lora.rank=8",), ""),
    ],
)
def test_large_v3_gets_what_fits_and_what_the_layout_allows(gpus, settings, expected):
    config = config_with(*settings)
    advice = advise_on_memory(LARGE_V3, gpus, config.engine, config.settled_keys())
    keys = {
        "checkpointing": "train.activation_checkpointing",
        "adafactor": "optim.name",
        "lora": "train.lora.rank",
    }
    assert advice.keys() == {keys[name] for name in expected.split()}


def test_a_teacher_is_not_sharded():
    config = config_with("parallel.strategy=fsdp")
    alone, taught = (
        advise_on_memory(size, Gpus(6, T4), config.engine, config.settled_keys())
        for size in (LARGE_V3, LARGE_V3._replace(of_teacher=LARGE_V3.total))
    )
    assert (list(alone), list(taught)) == ([], ["train.activation_checkpointing"])


@pytest.mark.parametrize(
    ("parameters", "gpus", "hours", "expected"),
    [
        (38e6, Gpus(1, A100), 1, 64),  # a larger batch would leave too few steps
        (38e6, Gpus(1, A100), 20, 240),
        (38e6, Gpus(1, A100), 100, 467),
        (38e6, Gpus(1, 10 * 2**30), 100, 292),
        (LARGE_V3.total, Gpus(1, H100), 100, 240),
        (LARGE_V3.total, Gpus(8, H100), 100, 317),
        (242e6, Gpus(8, A100), 1000, 1088),
    ],
)
def test_a_batch_grows_with_the_gpus_and_their_memory(parameters, gpus, hours, expected):
    busy = busy_seconds(parameters, gpus, config_with().engine)
    assert finetuning.choose_batch_seconds(hours, torch.device("cuda"), busy).value == expected


def rate_of(settings, parameter):
    """As the manual says: the first pattern that matches counts."""
    factors = settings.get("optim.lr_factors", [])
    factor = next((x for pattern, x in factors if re.match(pattern, parameter)), 1)
    return pytest.approx(settings["optim.lr"] * factor)


def advice_of(settings):
    advice = Advice()
    for key, value in settings.items():
        advice.add(key, value, "a reason")
    return advice


def run_settings(by_task, *settings, shared=(), of_engine=None):
    config = config_with(*settings)
    tasks = {name: advice_of(x) for name, x in by_task.items()}
    engine = advice_of(of_engine or {})
    advice = combine_advice(tasks, engine, config.engine, shared, config.settled_keys())
    return {key: choice.value for key, choice in advice.items()}


KNOWN = {
    "optim.lr": 2e-4,
    "optim.lr_factors": [[r"attention\.", 0.25]],
    "train.freeze": [r"attention\.embedding\."],
}


def test_each_task_has_its_own_rates_and_what_is_shared_has_the_lowest():
    classifier = {"optim.lr": 2e-5, "model.encoder.output": "all"}
    tasks = {"asr": KNOWN, "sounds": classifier, "new": {}}
    chosen = run_settings(tasks, "optim.lr=0", shared=["encoder"])
    assert rate_of(chosen, "asr.encoder.norm.weight") == 2e-5
    assert rate_of(chosen, "asr.attention.norm.weight") == 5e-5
    assert rate_of(chosen, "asr.ctc.weight") == 2e-4
    assert rate_of(chosen, "sounds.classifier.weight") == 2e-5
    assert chosen["train.freeze"] == [r"asr\.attention\.embedding\."]
    assert "tasks.sounds.model.encoder.output" not in chosen  # sharing would refuse it

    chosen = run_settings(tasks)
    assert rate_of(chosen, "asr.encoder.norm.weight") == 2e-4
    assert rate_of(chosen, "new.encoder.norm.weight") == config_with().engine.optim.lr
    assert chosen["tasks.sounds.model.encoder.output"] == "all"


def test_a_shared_embedding_is_not_frozen_for_a_task_that_must_learn_it():
    chosen = run_settings({"new": {"optim.lr": 2e-4}, "known": KNOWN}, shared=["attention"])
    assert "train.freeze" not in chosen
    assert rate_of(chosen, "new.attention.norm.weight") == 5e-5


def test_a_shared_encoder_gets_adapters_only_if_every_task_wants_them():
    adapted = {"optim.lr": 5e-4, "train.lora.rank": 16, "train.lora.parts": ["encoder"]}
    tasks = {"new": {"optim.lr": 2e-4}, "known": adapted}
    assert run_settings(tasks)["train.lora.parts"] == ["known.encoder"]
    assert "train.lora.rank" not in run_settings(tasks, shared=["encoder"])
    assert run_settings(tasks | {"new": adapted}, shared=["encoder"])["train.lora.rank"] == 16


def test_adafactor_moves_the_weights_as_far_under_the_users_rate_as_under_a_chosen_one():
    adafactor = {"optim.name": "adafactor"}
    chosen = run_settings({None: KNOWN}, of_engine=adafactor)
    users = run_settings({None: KNOWN}, "optim.lr=2e-4", of_engine=adafactor)
    for settings in (chosen, users):
        assert rate_of(settings, "encoder.norm.weight") == 0.01
        assert rate_of(settings, "attention.norm.weight") == 0.0025
    assert users["optim.lr"] == 2e-4


def test_an_optimizer_that_fits_the_memory_overrules_a_tasks():
    task = {None: KNOWN | {"optim.name": "muon"}}
    assert run_settings(task)["optim.name"] == "muon"
    assert run_settings(task, of_engine={"optim.name": "adafactor"})["optim.name"] == "adafactor"


@pytest.mark.parametrize(
    ("is_new", "settings", "expected"),
    [
        (True, (), ("muon", 4e-3)),
        (True, ("optim.name=adamw",), ("adamw", 4e-3)),
        (True, ("train.lora.rank=2",), ("adamw", 5e-4)),
        (False, (), ("adamw", 3e-4)),
    ],
)
def test_a_small_conformer_learns_a_new_language_as_from_scratch(
    settle, tone_run, monkeypatch, is_new, settings, expected
):
    monkeypatch.setattr(trial, "gets_wrong", lambda *_: is_new)
    chosen = settle(f"model.init={tone_run}", *settings)
    assert (chosen["optim.name"], chosen["optim.lr"]) == expected


@pytest.fixture(scope="module")
def quick(whisper, manifest, tmp_path_factory):
    few = write_manifest(tmp_path_factory.mktemp("few") / "few.jsonl", entries_of(manifest)[:3])
    return f"model.init={whisper}", f"data.train={few}", "data.valid_fraction=0"


@pytest.fixture
def settle(quick, monkeypatch):
    """A new run's settings, for data in which the model hears Swahili, and gets it right."""

    monkeypatch.setattr(Detector, "__call__", lambda *_: Detection("sw", {"sw": 1}, False, 3))
    monkeypatch.setattr(trial, "gets_wrong", lambda *_: False)
    return lambda *settings: chosen_under(*quick, *settings)


@pytest.mark.parametrize(
    "heads",
    [("model.aux_heads.ctc.weight=0.3",), ("model.head=ctc", "model.aux_heads.attention.weight=1")],
)
def test_a_second_head_leaves_the_decoder_its_lower_rate(settle, heads):
    chosen = settle(*heads, "optim.lr=1e-4")
    assert rate_of(chosen, "encoder.norm.weight") == 1e-4
    assert rate_of(chosen, "attention.norm.weight") == 6e-5
    assert rate_of(chosen, "ctc.weight") == 2e-3
    assert chosen["train.freeze"] == [r"attention\.embedding\."]


def test_a_new_language_spares_the_encoder_the_words_and_a_known_language(
    settle, manifest, tmp_path, monkeypatch, caplog
):
    rows = zip(entries_of(manifest), ["sw", "sw", "fr"], strict=False)
    data = write_manifest(tmp_path / "two.jsonl", [x | {"language": code} for x, code in rows])
    monkeypatch.setattr(trial, "gets_wrong", lambda *arguments: arguments[3] == "sw")
    with caplog.at_level("INFO"):
        chosen = settle(f"data.train={data}", "optim.lr=2e-4")
    assert rate_of(chosen, "encoder.norm.weight") == 5e-5
    assert rate_of(chosen, "attention.norm.weight") == 2e-4
    assert chosen["train.freeze"] == [r"attention\.embedding\."]
    assert 'keep.languages=["fr"]' in caplog.text and chosen["keep.strength"] == 0.5


def test_a_main_language_is_judged_on_more_utterances_than_a_rare_one(
    settle, manifest, tmp_path, monkeypatch
):
    codes = ["sw"] * 14 + ["fr", "en"]
    rows = [
        x | {"language": code} for x, code in zip(entries_of(manifest) * 2, codes, strict=False)
    ]
    tried = {}
    monkeypatch.setattr(trial, "gets_wrong", lambda *arguments: tried.update([arguments[3:]]))
    settle(f"data.train={write_manifest(tmp_path / 'three.jsonl', rows)}")
    assert tried == {"sw": 14, "fr": 4, "en": 4}


def test_tasks_are_tuned_as_each_would_be_alone(settle):
    alone = settle()
    together = settle("tasks=[a,b]", "model.head.language=null", "tasks.b.decode.language=fr")
    for name in ("encoder.norm.weight", "attention.norm.weight"):
        assert rate_of(together, f"a.{name}") == rate_of(together, f"b.{name}").expected
        assert rate_of(together, f"b.{name}") == rate_of(alone, name).expected
    for key in ("train.epochs", "train.eval_epochs", "train.precision"):
        assert together[key] == alone[key]
    assert together["train.freeze"] == [rf"{x}\.attention\.embedding\." for x in "ab"]
    assert [together[f"tasks.{x}.model.head.language"] for x in "ab"] == [None, "fr"]
    assert together["tasks.a.data.languages"] == ["sw"]


def test_a_choice_does_not_leave_a_setting_of_the_users_without_effect(settle, monkeypatch):
    monkeypatch.setattr(finetuning.Setup, "hours", 500)
    assert settle()["train.eval_every"] == 2000
    assert settle("train.eval_epochs=2")["train.eval_every"] is None


def test_a_null_language_is_detected_anew_and_the_run_resumes(settle, quick, tmp_path):
    brief = *quick, "train.max_steps=2", "train.job_steps=1"
    french = elocute.train("finetune", *brief, "decode.language=fr", out=tmp_path / "french")
    assert settle(f"model.init={french}")["model.head.language"] == "fr"
    assert settle(f"model.init={french}", "model.head.language=en")["decode.language"] is None
    for _ in range(2):
        settings = *brief, f"model.init={french}", "model.head.language=null"
        run = elocute.train("finetune", *settings, out=tmp_path / "run")
    assert RunFolder(run).checkpoints.steps()[-1] == 2
    model = elocute.load(run)
    assert (model.head().config.language, model.decode.language) == (None, None)
    assert RunFolder(run).draft().values()["data.languages"] == ["sw"]


def test_tasks_that_share_an_encoder_train_and_are_scored_before_and_after(
    quick, tmp_path, elocute_cli
):
    valid = quick[1].replace("train", "valid", 1)
    settings = *quick[:2], valid, "train.max_steps=1", "decode.beam=1", "decode.max_tokens=2"
    tasks = "tasks=[a,b]", "tasks.b.model.head=ctc", "multitask.share=[encoder,frontend]"
    status, _, said = elocute_cli("train", "finetune", *settings, *tasks, "--out", tmp_path)
    assert status == 0, said
    assert RunFolder(tmp_path).baseline().keys() >= {"valid_wer", "valid_a/wer", "valid_b/wer"}
    assert re.search(r"before  WER .* a WER .*\n  after   WER", said)


def test_finetune_resolves_once_opens_its_corpus_once_and_keeps_no_copy_but_the_teacher(
    quick, tmp_path, monkeypatch
):
    calls = Counter()
    source_tensors = []

    def counted(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *x: calls.update([name]) or function(*x))

    def remembering(request):
        sources = read_sources(request)
        source_tensors.extend(map(weakref.ref, sources[None].weights.values()))
        return sources

    def recognizers():
        return {id(x) for x in gc.get_objects() if type(x) is elocute.Recognizer}

    class AtTheStart(elocute.Callback):
        def on_start(self, state):
            calls["models"] = len(recognizers() - others)
            calls["source tensors"] = sum(x() is not None for x in source_tensors)

    counted(starting, "resolve")
    counted(CachedIndex, "open")
    monkeypatch.setattr(starting, "read_sources", remembering)
    gc.collect()
    others = recognizers()
    settings = *quick, "data.valid_fraction=0.3", "train.max_steps=1", "decode.max_tokens=2"
    run = elocute.train("finetune", *settings, callbacks=[AtTheStart()], out=tmp_path)
    assert RunFolder(run).baseline() and source_tensors
    assert dict(calls) == {"resolve": 1, "open": 1, "models": 2, "source tensors": 0}
