"""Requests share batches, and none changes another's result."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import elocute
from elocute.speech.decode import clips
from elocute.speech.decode.segmenting import Clip
from elocute.speech.decode.sharing import decode_together
from elocute.speech.serving.batching import Batcher
from tests.corpora import sing
from tests.serving.conftest import BRIEFLY
from tests.serving.servers import file_of, wait_until

TEXTS = ("do re mi", "fa", "mi do fa re", "re re", "fa mi", "do")


def prepared(decoder, text):
    return decoder.prepare(Clip(text, 0.0, sing(text), 16_000))


def check_sharing(decoders, monkeypatch, search_sizes):
    heard = [prepared(*pair) for pair in zip(decoders, TEXTS, strict=True)]
    alone = [x.from_prepared([clip])[0] for x, clip in zip(decoders, heard, strict=True)]
    head, sizes = decoders[0].head, []
    search = head.search
    monkeypatch.setattr(head, "search", lambda *x: sizes.append(len(x[0])) or search(*x))
    together = [transcript for transcript, _ in decode_together(decoders, heard)]
    assert sizes == search_sizes
    for shared, own in zip(together, alone, strict=True):
        assert (shared.text, shared.language) == (own.text, own.language)
        assert [tuple(word) for word in shared.words] == own.words
        assert dict(shared.alternatives) == pytest.approx(dict(own.alternatives), abs=1e-3)
    return [transcript.text for transcript in together]


@pytest.mark.parametrize("has_lm", [False, True])
@pytest.mark.parametrize("head", ["transducer", "ctc"])
def test_each_row_has_its_own_hot_words(tones_run, monkeypatch, tmp_path, head, has_lm):
    transcriber = elocute.load(tones_run, precision="fp32").transcriber
    options = {"head": head, "beam": 4}
    if has_lm:
        (text := tmp_path / "text.txt").write_text("do re mi\nmi do fa re\nfa fa\n")
        options |= {"lm": elocute.lm(text, tmp_path / "lm.arpa").path, "lm_weight": 0.3}
    usual = transcriber.decoder(options)
    lists = [["fa"], None, ["do fa :4", "mi"], ["re re :1"], ["fa mi"]]
    decoders = [transcriber.vary(usual, {"hot_words": x}) for x in lists]
    decoders.append(transcriber.vary(usual, {"beam": 2}))
    assert all(x.scorer is usual.scorer for x in decoders)
    check_sharing(decoders, monkeypatch, [5, 1])


def test_whisper_shares_a_search_between_languages_prompts_and_hot_words(whisper, monkeypatch):
    options = [
        {"hot_words": ["birds sing :9"], "language": "fr"},
        {"hot_words": ["the cat :9"], "prompt": "rain fell all night"},
        {"beam": 4, "translate": True},
        {"hot_words": ["c# :20"]},  # a suppressed token, which the others must still not write
        {"language": "sw"},
        {"prompt": "a dog"},
    ]
    decoders = [whisper.transcriber.decoder(x | BRIEFLY) for x in options]
    texts = check_sharing(decoders, monkeypatch, [3, 1, 2])
    assert ["birds sing" in text.lower() for text in texts] == [True] + [False] * 5
    assert ["the cat" in text.lower() for text in texts[:3]] == [False, True, False]


def test_requests_that_wait_share_a_batch_and_one_fails_alone(server, tones, gate, monkeypatch):
    from_beams = clips.ClipDecoder.from_beams

    def failing(decoder, *arguments):
        if decoder.config.hot_words == ["mi"]:
            raise RuntimeError("/a/secret/path")
        return from_beams(decoder, *arguments)

    files = [file_of(sing(text)) for text in TEXTS[:4]]
    expected = [tones.transcribe([x], hot_words=["fa"])[0] for x in files[:3]]
    monkeypatch.setattr(clips.ClipDecoder, "from_beams", failing)
    with ThreadPoolExecutor(4) as pool:
        replies = [pool.submit(server.transcribe, files[0], keywords=["fa"])]
        wait_until(lambda: gate.sizes)
        for file, word in zip(files[1:], ("fa", "fa", "mi"), strict=True):
            replies.append(pool.submit(server.transcribe, file, keywords=[word]))
        wait_until(lambda: gate.submitted == 4)
        gate.let_pass()
    assert gate.sizes == [1, 3, 1, 1, 1]
    assert [reply.result().text for reply in replies[:3]] == expected
    error = replies[3].exception()
    assert isinstance(error, openai.InternalServerError)
    assert error.type == "server_error" and "secret" not in error.message


def test_a_long_file_does_not_hold_up_a_short_one(whisper, gate):
    decoder = whisper.transcriber.decoder(BRIEFLY, words=False)
    clip = prepared(decoder, "do")
    batcher = Batcher(whisper, lambda *_: None)
    batcher.submit(decoder, [clip])
    wait_until(lambda: gate.sizes)
    long = batcher.submit(decoder, [clip] * 200)
    (short,) = batcher.submit(decoder, [clip])
    gate.let_pass(2)
    assert short.result(60).transcript.text
    assert sum([result.cancel() for result in long]) > 50
    gate.let_pass()
    batcher.close()
