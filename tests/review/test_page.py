"""The page in a real browser, worked by the keyboard."""

import json
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

import elocute
from tests.browsers import chromium
from tests.corpora import SMALL_MODEL, entries_of, write_manifest
from tests.review.conftest import heard
from tests.review.servers import review_process, reviewing

pytestmark = pytest.mark.thorough
KEPT, DOUBTFUL = Path("m.jsonl"), Path("m.doubtful.jsonl")
MARKUP = "<script>document.title='ran'</script> <img src=x> &amp;"
NOTE_PLAYS = """
window.plays = [];
const { play } = HTMLMediaElement.prototype;
HTMLMediaElement.prototype.play = function () {
  window.audio = this;
  plays.push(this.currentTime);
  return play.call(this);
};
"""


class Tab:
    def __init__(self, browser):
        self.browser = browser
        self.run = browser.execute_script

    def open(self, address, text):
        self.browser.get("about:blank")
        self.browser.get(address)
        self.expect("text", text)

    def shown(self, name):
        element = f"document.getElementById('{name}')"
        return self.run(f"return {element}.value ?? {element}.innerText")

    def wait(self, condition):
        WebDriverWait(self.browser, 60, 0.03).until(lambda _: condition())

    def expect(self, name, text):
        self.wait(lambda: text in self.shown(name))

    def press(self, *keys):
        ActionChains(self.browser, 0).send_keys(*keys).perform()

    def chord(self, held, key):
        ActionChains(self.browser, 0).key_down(held).send_keys(key).key_up(held).perform()

    def retype(self, text):
        self.chord(Keys.CONTROL, "a")
        self.press(text, Keys.ENTER)


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": NOTE_PLAYS})
        yield Tab(browser)


def corrected():
    return sorted(x["text"] for x in entries_of(KEPT) if x.get("review") == "corrected")


def test_ten_corrections_outlast_a_kill_and_more_labels_and_are_trained_on(here, model, tab):
    elocute.label(model, "mon", KEPT, vad=False)
    mine = [f"zed {letter}" for letter in "abcdefghij"]
    with review_process(KEPT) as page:
        tab.open(page.address, page.rows()[0]["text"])
        for text in mine:
            tab.retype(text)
        tab.expect("tally", "10 of 12")
    assert corrected() == mine

    tab.retype("zed k")  # while there is no server
    tab.expect("notice", "Not saved yet")
    with review_process(KEPT, page.origin.rpartition(":")[2]) as page:
        assert [row["text"] for row in page.rows(group="checked")] == mine
        tab.browser.get(page.address)
        tab.expect("tally", "11 of 12")
        elocute.label(model, ["mon", "tue"], KEPT, min_confidence=0, vad=False)
        assert len(page.rows()) == 3
    assert (corrected(), len(entries_of(KEPT))) == ([*mine, "zed k"], 14)

    settings = f"data.train={KEPT}", "data.valid=m.jsonl", *SMALL_MODEL, "train.max_steps=1"
    elocute.train("conformer-tiny", *settings, out="run")
    tokenizer = elocute.load("run").tokenizer
    assert tokenizer.decode(tokenizer.encode("zed j")) == "zed j"  # no tone has these letters


def test_the_keys(labels, tab):
    with reviewing(labels) as page:
        tab.open(page.address, "do re")
        tab.chord(Keys.CONTROL, "d")
        tab.expect("text", "re do mi")
        tab.expect("clock", "/")
        assert tab.run("return document.querySelector('#marks mark').textContent") == "do"
        tab.press(Keys.TAB, "fa")
        assert tab.shown("text") == "re fa mi"
        tab.wait(lambda: tab.run("return audio.paused"))
        start, stop = tab.run("return [plays.at(-1), audio.currentTime]")
        assert (start, stop > 0.25) == (pytest.approx(0.02), True)
        last = tab.browser.find_elements("css selector", "#marks span")[-1]
        ActionChains(tab.browser, 0).move_to_element(last).click().perform()
        assert tab.run("return plays.at(-1)") == pytest.approx(0.12)
        tab.wait(lambda: tab.run("return audio.paused"))
        tab.chord(Keys.CONTROL, "s")
        tab.chord(Keys.CONTROL, "l")
        assert tab.run("return [audio.playbackRate, audio.loop && !audio.paused]") == [0.75, True]
        tab.press(Keys.ESCAPE)
        assert tab.run("return audio.paused")

        tab.chord(Keys.ALT, Keys.DOWN)  # what was typed is saved
        tab.expect("tally", "2 of 4")
        assert corrected() == ["re fa mi"]
        for _ in range(2):
            tab.chord(Keys.CONTROL, "z")
        tab.expect("tally", "0 of 4")
        assert (tab.shown("text"), "review" in KEPT.read_text()) == ("do re", False)
        tab.chord(Keys.CONTROL, "y")
        tab.expect("tally", "1 of 4")
        assert entries_of(DOUBTFUL)[0]["review"] == "rejected"


def test_any_text_is_text_and_an_input_method_keeps_its_enter(here, tab):
    arabic = "مرحبا بالعالم"
    entries = [heard("mon/0.wav", MARKUP, 0.1, 0.2, 0.3, 0.4, speaker=MARKUP)]
    with reviewing(write_manifest(KEPT, [*entries, heard("mon/1.wav", arabic, 0.9, 0.9)])) as page:
        tab.open(page.address, MARKUP)
        assert all(MARKUP in tab.shown(name) for name in ("list", "marks", "facts"))
        assert tab.run("return document.querySelectorAll('img, body script').length") == 0
        tab.press(Keys.ENTER)
        tab.expect("text", arabic)
        assert tab.run("return document.querySelectorAll('#editor > :dir(rtl)').length") == 2

        command = tab.browser.execute_cdp_cmd
        tab.chord(Keys.CONTROL, "a")
        command(
            "Input.imeSetComposition", {"text": "にほん", "selectionStart": 3, "selectionEnd": 3}
        )
        command("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
        command("Input.insertText", {"text": "日本"})
        assert tab.shown("state") == "Unchecked"
        tab.press(Keys.ENTER)
        tab.expect("tally", "2 of 2")
    assert [x["text"] for x in entries_of(KEPT)] == [MARKUP, "日本"]


def test_of_two_tabs_on_one_utterance_neither_loses_its_text(labels, tab):
    with reviewing(labels) as other:
        tab.open(other.address, "do re")
        tab.press(Keys.END, " mine")
        other.decide(other.rows()[0], "accept", "theirs")
        tab.press(Keys.ENTER)
        tab.expect("saving", "1 not saved")
        tab.press(Keys.ENTER)
        tab.expect("notice", "theirs")
        assert (tab.shown("text"), corrected()) == ("do re mine", ["theirs"])
        tab.press(Keys.ENTER)
        tab.expect("saving", "All saved")
    assert json.loads(KEPT.read_text().splitlines()[-1])["text"] == "do re mine"
