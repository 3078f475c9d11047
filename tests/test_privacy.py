"""Credentials are never stored or shown, and what is made to be shared names no path."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import pytest
import yaml

import elocute
from elocute.data.audio.recordings import FileRecording
from elocute.data.corpus.corpus import Corpus
from elocute.io.urls import path_or_url
from elocute.runtime import credentials
from elocute.runtime.credentials import addresses, hide, redact
from elocute.text.data.words import WordVocabulary
from tests.corpora import copy_of_run, entries_of, small_model, tone_corpus, write_manifest
from tests.guarded_server import serving

SMALL = small_model("model.head=ctc", "tokenizer.kind=characters", "train.max_steps=4")


def forget():
    """As in a new process."""
    credentials._of_urls.clear()
    credentials._of_folders.clear()


@pytest.fixture
def server(tmp_path_factory, tmp_path, monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ELOCUTE_CACHE", str(tmp_path / "cache"))
    with serving(tone_corpus(tmp_path_factory.mktemp("served"), 8).parent) as server:
        yield server
    forget()


@pytest.fixture
def command(elocute_cli, monkeypatch):
    """Runs as if in a process of its own, and checks what it prints. Each secret holds SECRET."""

    def run(*arguments, status=0):
        forget()
        monkeypatch.setattr(sys, "argv", ["elocute", *map(str, arguments)])
        code, out, err = elocute_cli(*arguments)
        assert code == status, err
        assert "SECRET" not in out + err
        return out + err

    return run


def holders(folder, secret="SECRET"):
    files = (x for x in Path(folder).rglob("*") if x.is_file())
    return [str(x) for x in files if secret in str(x) or secret.encode() in x.read_bytes()]


@pytest.mark.parametrize(
    "url",
    [
        "https://bob:SECRET@host/a.jsonl",
        "https://SECRET@host:8080/a.jsonl",
        "https://bob:a@SECRET@host/a.jsonl",
        "https://bob:a/SECRET#b@host/a.jsonl",
        "https://host/a.jsonl?token=SECRET",
        "https://host/a.jsonl?SECRET",
        "https://host/get?id=3&t=x//SECRET/y&dl=1",
        "https://host/my file.wav?X-Amz-Signature=SECRET",
        "https://host/a.tar?sig=SECRET#512+100/a.wav",
        "https:/bob:SECRET@host/a.jsonl",
        "az://box@account/a.tar?sv=1&sig=SECRET",
        "postgresql+psycopg2://bob:SECRET@db/runs",
    ],
)
def test_every_form_of_credentials_is_hidden_and_still_sent(url):
    assert "SECRET" not in hide(url)
    assert "SECRET" in addresses(hide(url))[0]
    for text in (f"{url}: no such file", f"data.train=[https://a/b,{url}]", repr([url, url])):
        assert "SECRET" not in redact(text)


@pytest.mark.parametrize(
    "url",
    [
        "https://host:80/a@b.jsonl?download=true",
        "s3://bucket/shard-?.tar",
        "hf://datasets/owner/name@main/a.parquet",
        "datasets://owner/name@v1/train",
        "az://box@account/a.tar",
        "sqlite:///runs.db?timeout=9",
    ],
)
def test_a_url_without_credentials_stays(url):
    assert hide(url) == redact(url) == url


def test_files_that_differ_only_in_their_query_stay_apart():
    urls = [f"https://host/{name}={n}" for name in ("get?token", "a.wav?key") for n in (1, 2)]
    stand_ins = list(map(hide, urls))
    assert [addresses(x)[0] for x in stand_ins] == urls


def test_a_url_takes_its_credentials_to_another_process():
    url = "https://bob:SECRET@host/a.jsonl?token=a//b"
    sent = pickle.dumps(path_or_url(url))
    forget()
    assert addresses(str(pickle.loads(sent))) == [url]


def test_no_file_or_message_has_a_corpus_password_or_token(server, command, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    server.login = "bob:pSECRET"

    def signed(token):
        """The manifest has one token, and each recording its own."""
        server.query_for = lambda path: f"sig={token}/{path[1:2]}"
        rows = [
            x | {"audio_filepath": f"http://{server.login}@{server.host}/{n}.wav?sig={token}/{n}"}
            for n, x in enumerate(entries_of(server.folder / "manifest.jsonl"))
        ]
        rows = [x | {"video": f"https://host/v?sig={token}"} for x in rows]
        write_manifest(server.folder / "train.jsonl", rows)
        return f"http://{server.login}@{server.host}/train.jsonl?sig={token}/t"

    def train(url):
        loggers = "loggers.mlflow.tracking_uri=sqlite:///ml.db", "train.summary_interval_steps=1"
        data = f'data.train=["{url}"]', f"data.valid={url}", "data.cache=true"
        settings = *SMALL, *data, *loggers, "train.job_steps=2"
        return command("train", "conformer-tiny", *settings, "--out", "run")

    expired = signed("oneSECRET")
    assert "Stopped at step 2" in train(expired)
    url = signed("twoSECRET")
    given = f"data.train={url}", f"data.valid={url}", "train.job_steps=1", "loggers=null"
    assert "Resuming after step 2" in command("train", "run/config.yaml", *given, "--out", "run")
    assert "Resuming after step 3" in train(url)

    for stored in (("eval", "run"), ("train", "run/config.yaml", "--out", "run")):
        assert "Give the whole URL again" in command(*stored, status=1)
    assert "answers 403" in command("eval", "run", "--data", expired, status=1)
    outputs = "--details", "details.jsonl", "--report", "eval.html"
    assert "8 utterances" in command("eval", "run", "--data", url, *outputs)
    clip = f"http://{server.login}@{server.host}/1.wav?sig=twoSECRET/1"
    assert "1.wav" in command("transcribe", "run", clip, "--json")
    command("export", "run", "--format", "elocute", "--out", "export")
    command("report", "run")
    assert "| train.jsonl |" in Path("export/README.md").read_text()
    assert holders(".", "train.jsonl")  # among others, MLflow's database
    assert holders(".") == []


@pytest.mark.parametrize("signed", ["manifest", "all"])
def test_recordings_beside_a_manifest_are_read_with_its_credentials(server, signed):
    server.login = "bob:p@SECRET"
    server.query_for = lambda path: "t=SECRET" if signed == "all" or "json" in path else ""
    corpus = Corpus([Path(f"http://{server.login}@{server.host}/manifest.jsonl?t=SECRET")])
    local = Corpus([server.folder / "manifest.jsonl"])
    heard, expected = (FileRecording.of(x[3]).read(16_000).tolist() for x in (corpus, local))
    assert heard == expected
    server.query_for = lambda path: "t=other" if "scp" in path else "t=SECRET"
    assert not path_or_url(corpus[0].audio).with_name("wav.scp").exists()  # though it answers 403
    assert holders(".") == []


def test_a_config_file_and_a_text_corpus(server, command):
    (server.folder / "texts.csv").write_text("text,label\n" + "good,yes\nbad,no\n" * 20)
    server.query_for = lambda path: "token=SECRET"
    data = {"train": f"http://{server.host}/texts.csv?token=SECRET"}
    config = server.folder / "mine.yaml"
    config.write_text(yaml.safe_dump({"extends": "text-classifier", "data": data}))
    command("train", config, "train.max_steps=2", "--out", "run")
    assert holders(".") == []


def test_wandb_gets_no_command_line(tmp_path, monkeypatch):
    from elocute.engine.loggers.wandb import WandbConfig

    url = "https://bob:SECRET@host/a.jsonl?token=SECRET"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["elocute", f"data.train={url}"])
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for kind in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path / kind))
    with WandbConfig(mode="offline").build().opened(tmp_path, {"data.train": [url]}, 0):
        pass
    assert holders(tmp_path, "a.jsonl")
    assert holders(tmp_path) == []


@pytest.fixture
def private_run(tone_run, tmp_path):
    """Its files have what earlier versions stored: whole URLs, and the ends of paths."""
    run = copy_of_run(tone_run, tmp_path / "alice" / "run")
    url = "http://bob:SECRET@127.0.0.1/train.jsonl?sig=a/SECRET"
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["data"]["train"] = [url, "/home/alice/more.jsonl"]
    config["decode"] |= {"hot_words": ["fa re fa re mi do"]}
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    sample = [f"{url}:3 ({url})", "do", "re", 1, [url, 0, 1, None]]
    result = {
        "version": 1,
        "data": "bob:SECRET@127.0.0.1/test.jsonl, 127.0.0.1/dev.jsonl?token=SECRET, alice/x.csv",
        "options": "prompt=Dr SECRET vad=False",
        "steps": [600],
        "scores": {"metrics": {"wer": 0.125}, "worst": [sample]},
    }
    (run / "results").mkdir()
    (run / "results" / "old.json").write_text(json.dumps(result))
    return run


def test_exports_and_reports_have_no_path_secret_hot_word_or_sound(private_run, manifest, tmp_path):
    shared = tmp_path / "shared"
    wrong = [x | {"text": "mi mi mi mi mi"} for x in entries_of(manifest)[:3]]
    test = write_manifest(tmp_path / "alice" / "wrong.jsonl", wrong)
    elocute.evaluate(private_run, test, keep=True, report=shared / "eval.html", root=test.parent)
    elocute.export(private_run, "elocute", shared / "export")
    page = elocute.report(private_run, shared / "report.html").read_text()
    for private in ("SECRET", "alice", "fa re fa re mi do", str(manifest.parent), "<audio"):
        assert holders(shared, private) == []
    assert "wrong.jsonl:1 (0.wav)" in page
    card = (shared / "export" / "README.md").read_text()
    assert (
        "| test.jsonl, dev.jsonl, x.csv | hot\\_words=1 prompt=yes vad=False | WER 12.5% |" in card
    )
    assert "<audio" in elocute.report(private_run, audio=True).read_text()
    assert "<del>" in page
    assert "<del>" not in elocute.report(private_run, examples=False).read_text()


def test_the_word_model_lists_no_phone_numbers():
    texts = ["call 07700900123 or 555 0199 at 9", "call 07700900123 now", "call 07700900123!"]
    texts += [f"text {word} to 87121" for word in ("win", "stop", "go")] + ["pin 4821"] * 3
    tokens = WordVocabulary.of_commonest(texts, 100, lowercase=True).tokens
    assert {x for x in tokens if x.isdigit()} == {"9", "87121"}


def test_a_recording_on_a_server_that_changes_is_noticed(server):
    url = path_or_url(f"http://{server.host}/manifest.jsonl")
    before = Corpus([url]).seconds
    shutil.copy(server.folder / f"{before.argmax()}.wav", server.folder / f"{before.argmin()}.wav")
    assert Corpus([url]).seconds[before.argmin()] == before.max()
