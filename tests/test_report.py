import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from elocute.run.report.page import mark_errors
from elocute.store.folder import RunFolder
from elocute.task.evaluation import Sample, is_rate
from tests.engine.toy import ToyTask, run_toy

MARKUP = "<script>document.title='ran'</script> <img src=x> &amp; \"q\""


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture
def report(tmp_path, elocute_cli):
    runs = tmp_path / "<i>first", tmp_path / "second"
    run_toy(runs[0], task=ToyTask(poisoned=[3]))
    run_toy(runs[1], "optim.lr=0.01", "train.max_steps=1", "data.train=<u>.jsonl")
    RunFolder(runs[0]).write_samples(
        20, [Sample("<b>name", f"{MARKUP} a b c", "a b c nothing", 5)], {}
    )
    assert elocute_cli("report", *runs, "--out", tmp_path / "report.html")[0] == 0
    return tmp_path / "report.html"


def check(page):
    assert not {"script", "img", "link", "b", "i", "u"} & set(page.tags)
    assert {MARKUP, "nothing", "<b>name", "valid_error", "grad_norm"} <= set(page.texts)
    assert page.tags.count("svg") == 8
    differences = page.texts[page.texts.index("Settings") : page.texts.index("All settings")]
    assert {"optim.lr", "0.05", "0.01"} <= set(differences)
    assert "optim.eps" not in differences


def test_the_page_holds_curves_differences_and_examples_as_text(report):
    check(Page(report.read_text()))


@pytest.mark.thorough
def test_a_browser_sees_the_same(report, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if not browser:
        pytest.skip("needs chromium on the PATH")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    dom = subprocess.check_output(
        [browser, *flags, "--dump-dom", report.as_uri()], text=True, timeout=120
    )
    assert "<title>elocute report</title>" in dom
    check(Page(dom))


def test_errors_are_marked_word_by_word():
    expected = "<del>a</del> b c <del>d</del> <ins>x</ins> e f <ins>g</ins>"
    assert mark_errors("a b c d e f", "b c x e f g") == expected


def test_only_error_rates_are_percentages():
    keys = ["valid_wer", "valid_a/cer", "loss_transducer", "valid_loss"]
    assert list(map(is_rate, keys)) == [True, True, False, False]
