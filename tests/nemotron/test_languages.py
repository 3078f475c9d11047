"""The language prompt, and the tags by which the model names a language."""

import pytest
import torch

import elocute
from elocute.data.loader.padding import pad
from elocute.data.targets import Conditioning, Targets
from elocute.runtime.errors import ElocuteError
from elocute.speech.heads.transducer.head import Transducer
from elocute.speech.models.nemotron.languages import Prompts
from tests.nemotron.models import DICTIONARY, noise

CLIPS = noise(16_000)


@pytest.mark.parametrize(
    ("language", "name"),
    [(None, "auto"), ("en_gb", "en-GB"), ("en-AU", "en"), ("German", "de-DE"), ("fr", None)],
)
def test_a_language_may_be_named_in_any_way(language, name):
    assert Prompts(DICTIONARY).named(language) == name


def test_options_that_it_cannot_follow_are_refused(multilingual, english):
    with pytest.raises(ElocuteError, match=r"no language 'fr'.*new_languages.*de-DE"):
        elocute.load(multilingual).transcribe(CLIPS, language="fr")
    with pytest.raises(ElocuteError, match="takes no translate"):
        elocute.load(multilingual).transcribe(CLIPS, translate=True)
    with pytest.raises(ElocuteError, match="takes no language"):
        elocute.load(english).transcribe(CLIPS, language="en")


@pytest.mark.parametrize("beam", [1, 3])
@torch.no_grad()
def test_a_tag_is_no_text_but_gives_the_language(multilingual, beam):
    model = elocute.load(multilingual)
    model.prompted.joiner.output.bias[model.tokenizer.pieces().index("<de-DE>")] += 100
    (detected,), (told,) = (model.recognize(CLIPS, beam=beam, language=x) for x in (None, "en-GB"))
    assert (detected.text, detected.words, detected.language) == ("", [], "de")
    assert (told.text, told.language) == ("", "en")


def test_a_beam_with_hot_words_hears_the_language_too(multilingual):
    model = elocute.load(multilingual)
    options = {"hot_words": ["birds sing"], "hot_word_bonus": 8}
    german, english = (model.recognize(CLIPS, language=x, **options)[0] for x in ("de", "en"))
    assert "birds sing" in german.text
    assert "birds sing" not in model.transcribe(CLIPS, language="de", beam=4)[0]
    assert german.alternatives != english.alternatives


@pytest.mark.parametrize("fraction", [0, 1])
@torch.no_grad()
def test_each_utterance_is_taught_under_its_language_or_with_its_tag(
    multilingual, tmp_path, caplog, fraction
):
    settings = "model.dropout=0", f"model.head.auto_fraction={fraction}"
    model = elocute.load(elocute.convert(multilingual, *settings, out=tmp_path / "run"))
    head, (frames, lengths) = model.head(), model(*pad(CLIPS * 4, torch.float32))
    texts = ["do re", "the cat sat", "fa", "mi"]
    told = [Conditioning(x) for x in ("de", "en", None, "fr")]
    targets = Targets.of_texts([*map(model.tokenizer.encode, texts)])._replace(conditioning=told)
    actual = head.train().losses(frames, lengths, targets).losses["prompted"]
    assert "no prompt for the language 'fr'" in caplog.text

    slots = [2, 0, 5, 5]
    if fraction:
        slots, texts = [5] * 4, ["do re <de-DE>", "the cat sat <en-US>", "fa", "mi"]
    targets = Targets.of_texts([*map(model.tokenizer.encode, texts)])
    prompted = head.prompt(frames, torch.tensor(slots))
    expected = Transducer.losses(head, prompted, lengths, targets).losses["prompted"]
    torch.testing.assert_close(actual, expected)
