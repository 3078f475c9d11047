from html.parser import HTMLParser

import pytest
import soundfile

import elocute
from elocute.run.report.charts import title_of
from elocute.run.report.page import word_diff
from elocute.scoring.evaluation import Sample, is_rate
from elocute.store.folder import RunFolder
from tests.browsers import chromium
from tests.corpora import copy_of_run, entries_of, write_manifest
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
    assert {MARKUP, "nothing", "<b>name", "Validation error", "Gradient norm"} <= set(page.texts)
    assert page.tags.count("svg") == 8
    differences = page.texts[page.texts.index("Settings") : page.texts.index("All settings")]
    assert {"optim.lr", "0.05", "0.01"} <= set(differences)
    assert "optim.eps" not in differences


def test_the_page_holds_curves_differences_and_examples_as_text(report):
    check(Page(report.read_text()))


@pytest.fixture
def scored_run(tone_run, manifest, tmp_path, elocute_cli):
    """With an evaluation and a comparison, on a corpus that has markup in its texts and fields."""
    run = copy_of_run(tone_run, tmp_path / "run")
    entries = [x | {"<u>kind": f"<i>{x['speaker'] % 2}"} for x in entries_of(manifest)]
    entries[0]["text"] = MARKUP
    data = "--data", write_manifest(tmp_path / "<b>.jsonl", entries), "--by", "<u>kind"
    assert elocute_cli("eval", run, *data, "data.drop_tags=false")[0] == 0
    assert elocute_cli("compare", run, run, *data, "--second", "hot_word=re :30")[0] == 0
    return run


def test_the_page_shows_evaluations_and_comparisons_as_text(scored_run):
    page = Page(elocute.report(scored_run, audio=True).read_text())
    assert not {"script", "img", "link", "b", "i", "u"} & set(page.tags)
    assert page.texts.count("<u>kind") == page.texts.count("<i>1") == 2
    assert any("significantly lower WER" in text for text in page.texts)
    assert page.tags.count("audio") > 20
    assert "audio" not in Page(elocute.report(scored_run).read_text()).tags


@pytest.fixture
def browser(tmp_path):
    with chromium(tmp_path / "profile") as started:
        yield started


@pytest.mark.thorough
def test_a_browser_shows_the_text_and_plays_the_worst_example(
    browser, report, scored_run, manifest
):
    browser.get(report.as_uri())
    check(Page(browser.page_source))
    browser.get(elocute.report(scored_run, audio=True).as_uri())
    browser.find_element("xpath", "//summary[text()='Worst examples']").click()
    row = browser.find_element("xpath", "//details[@open]//tr[2]")
    assert "<script>document.title='ran'</script>" in row.text
    play = "const [x, done] = arguments; x.onended = () => done(x.currentTime); x.play()"
    seconds = browser.execute_async_script(play, row.find_element("tag name", "audio"))
    assert seconds == pytest.approx(soundfile.info(manifest.parent / "0.wav").duration, abs=0.15)
    assert (browser.title, browser.get_log("browser")) == ("elocute report", [])


def test_errors_are_marked_word_by_word():
    expected = [("del", "a"), ("", "b c"), ("del", "d"), ("ins", "x"), ("", "e f"), ("ins", "g")]
    assert word_diff("a b c d e f", "b c x e f g") == expected


@pytest.mark.parametrize(
    ("key", "title"),
    [
        ("valid_wer", "Validation word error rate"),
        (
            "valid_calls/general_cer",
            "Validation character error rate on general data of the task calls",
        ),
        ("loss", "Training loss"),
        ("loss_ctc", "CTC loss"),
        ("audio_seconds_per_second", "Audio seconds per second"),
    ],
)
def test_charts_have_plain_titles(key, title):
    assert title_of(key) == title


def test_only_error_rates_are_percentages():
    keys = ["valid_wer", "valid_a/cer", "loss_transducer", "valid_loss"]
    assert list(map(is_rate, keys)) == [True, True, False, False]
