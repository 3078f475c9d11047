"""What published models learn and keep when they are tuned, against their sources.

The steps are counted, so the machine's speed does not matter. benchmarks/finetuning.py has the
figures of runs with a time limit.
"""

import jiwer
import pytest

import elocute
from tests.corpora import real_data, write_manifest
from tests.pretrained.models import from_hub
from tests.pretrained.scores import (
    ENGLISH,
    EVEN,
    LANGUAGES,
    LIBRISPEECH,
    SENTENCES_WITH_NAMES,
    TINY,
    WAV2VEC2,
    chapter,
    clips_of,
    error_rate,
    heard,
    in_faster_whisper,
    in_pipeline,
    lines,
    missed_names,
    share_of_languages_kept,
    share_of_sentences,
    texts,
    untranscribed_librispeech,
)

pytestmark = pytest.mark.slow
ACCENTED = "speechocean/test.jsonl"
EVERY_FOURTH = slice(0, None, 4)


def tuned(source, data, steps, out, *more):
    settings = f"model.init={from_hub(source)}", f"data.train={data}", f"train.max_steps={steps}"
    return elocute.train("finetune", *settings, *more, out=out)


def on_accent(source, out, *more):
    return tuned(source, real_data("speechocean/train.jsonl"), 300, out, *more)


def before_and_after(entries, source, run, rate=jiwer.wer):
    return (error_rate(entries, texts(x, entries), rate) for x in (source, run))


def loss_on(entries, source, run):
    """How much higher its WER is."""
    before, after = before_and_after(entries, source, run)
    return after - before


@pytest.fixture(scope="module")
def accent(tmp_path_factory):
    return on_accent(TINY, tmp_path_factory.mktemp("accent"))


def test_whisper_learns_an_accent(accent):
    before, after = before_and_after(lines(ACCENTED, EVERY_FOURTH), TINY, accent)
    assert after <= 0.6 * before


@pytest.mark.parametrize("name", [ENGLISH, LIBRISPEECH])
def test_whisper_keeps_general_english(accent, name):
    assert loss_on(lines(name), TINY, accent) <= 0.03


def test_whisper_keeps_long_recordings(accent):
    assert loss_on(chapter(), TINY, accent) <= 0.03


def test_whisper_keeps_writing_sentences(accent):
    assert share_of_sentences(texts(accent, lines(ENGLISH))) >= 0.9


def test_whisper_keeps_its_other_languages(accent):
    entries = lines(LANGUAGES)
    both = heard(TINY, entries), heard(accent, entries)
    assert share_of_languages_kept(entries, *([x.language for x in y] for y in both)) >= 0.9
    before, after = (error_rate(entries, [x.text for x in y], jiwer.cer) for y in both)
    assert after <= before + 0.05


@pytest.mark.parametrize("name", [ACCENTED, ENGLISH, LIBRISPEECH])
def test_other_runtimes_agree_though_they_pad(accent, tmp_path, name):
    entries = lines(name)
    ours = error_rate(entries, texts(accent, entries))
    elocute.export(accent, "hf", tmp_path / "hf")
    for runtime in (in_pipeline, in_faster_whisper):
        assert error_rate(entries, runtime(tmp_path / "hf", clips_of(entries))) <= ours + 0.02


def test_general_data_without_text_holds_whisper_closer(tmp_path):
    run = on_accent(TINY, tmp_path / "run", f"data.general={untranscribed_librispeech(tmp_path)}")
    assert loss_on(lines(LIBRISPEECH), TINY, run) <= 0.015


def test_wav2vec2_learns_an_accent_and_keeps_general_english(tmp_path):
    run = on_accent(WAV2VEC2, tmp_path)
    before, after = before_and_after(lines(ACCENTED, EVERY_FOURTH), WAV2VEC2, run)
    assert after <= 0.75 * before
    assert loss_on(lines(ENGLISH), WAV2VEC2, run) <= 0.03


def test_whisper_halves_its_errors_on_a_language_that_it_lacks(tmp_path):
    run = tuned(TINY, real_data("mboshi/train.jsonl"), 300, tmp_path)
    before, after = before_and_after(lines("mboshi/test.jsonl"), TINY, run, jiwer.cer)
    assert after <= before / 2


def test_one_run_on_two_languages_tells_them_apart_and_keeps_the_known_one(tmp_path):
    english = write_manifest(tmp_path / "english.jsonl", lines(ENGLISH, EVEN))
    run = tuned(TINY, f"[{real_data('malayalam/train.jsonl')},{english}]", 150, tmp_path / "run")
    for name, language in (("malayalam/test.jsonl", "ml"), (ENGLISH, "en")):
        named = [x.language for x in heard(run, lines(name))]
        assert named.count(language) >= 0.95 * len(named)
    assert loss_on(lines(ENGLISH), TINY, run) <= 0.1


def test_names_are_learnt_from_text_alone(tmp_path):
    spoken = elocute.synthesize(SENTENCES_WITH_NAMES, tmp_path / "names.jsonl").path
    settings = f"model.init={from_hub(TINY)}", f"data.train={spoken}"
    run = elocute.train("finetune", *settings, out=tmp_path / "run")
    before, after = (texts(x, chapter()) for x in (TINY, run))
    assert missed_names(chapter(), after) <= missed_names(chapter(), before) / 2
    assert error_rate(chapter(), after) <= error_rate(chapter(), before)
