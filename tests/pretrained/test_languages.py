"""Fine-tuning Whisper on several languages, and on those that it lacks."""

import json

import pytest
import soundfile
import torch
import transformers
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

import elocute
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.corpus import Corpus
from elocute.data.languages import language_code
from elocute.speech.finetune import languages, trial
from elocute.speech.finetune.detection import Detection, Detector, conclude
from tests.corpora import entries_of, real_data, sing, write_manifest
from tests.pretrained.models import from_hub, quick_learner
from tests.pretrained.test_choices import chosen_under
from tests.pretrained.test_whisper import our_transcripts

TINY = "openai/whisper-tiny"
SPOKEN = {"do": ("French", "do"), "re": ("Mboshi", "re")}  # by tone: the language and the text


def test_whispers_languages_have_the_codes_that_transformers_gives_them():
    for name, code in TO_LANGUAGE_CODE.items():
        assert language_code(name) == language_code(code) == code


def detection(heard, losses):
    return conclude(["en", "ar", "de"], torch.tensor(heard), torch.tensor(losses))


def test_the_transcripts_overrule_a_detector_that_an_accent_misleads():
    heard = [[0.04, 0.95, 0.01]] * 10 + [[0.95, 0.04, 0.01]] * 6
    found = detection(heard, [[25.0, 31.0, 40.0]] * 16)
    assert (found.language, found.is_mixed) == ("en", False)


def test_a_corpus_is_mixed_only_if_the_model_is_sure_of_most_utterances():
    losses = [[10.0, 30.0, 30.0]] * 12 + [[30.0, 30.0, 10.0]] * 4
    german = [[0.01, 0.01, 0.98]] * 4
    assert detection([[0.98, 0.01, 0.01]] * 12 + german, losses).is_mixed
    assert not detection([[0.4, 0.3, 0.3]] * 12 + german, losses).is_mixed


@pytest.fixture
def choose(whisper, manifest, tmp_path, monkeypatch):
    """The settings for corpora of these rows. A row's `heard` has the detector's probabilities."""
    entry = entries_of(manifest)[0]

    def detect(self, corpus, utterances):
        heard = json.loads(corpus[0].fields["heard"])
        return Detection(max(heard, key=heard.get), heard, False, len(corpus))

    def settings_under(corpora, *settings):
        paths = [
            str(write_manifest(tmp_path / f"{index}.jsonl", [entry | x for x in rows]))
            for index, rows in enumerate(corpora)
        ]
        return chosen_under(f"model.init={whisper}", f"data.train={json.dumps(paths)}", *settings)

    monkeypatch.setattr(Detector, "__call__", detect)
    monkeypatch.setattr(
        languages, "gets_wrong", lambda *arguments: "known" not in arguments[2][0].text
    )
    monkeypatch.setattr(trial, "gets_wrong", lambda *_: False)
    return settings_under


def rows_heard(text="do", **probabilities):
    return [{"text": text, "heard": json.dumps(probabilities)}]


def test_only_the_languages_that_are_not_given_are_detected_and_none_is_pinned(choose):
    corpora = [[{}], [{"language": "swa"}], rows_heard(fr=0.8), rows_heard("known", en=0.3)]
    chosen = choose(corpora, "data.languages=[English,null,null,auto]")
    assert chosen["data.languages"] == ["en", "sw", "fr", "en"]
    assert chosen["model.head.language"] is chosen["decode.language"] is None


def test_a_faintly_heard_language_that_the_model_gets_wrong_is_a_new_one(choose):
    corpora = [rows_heard(x, fr=0.2, sw=0.1) for x in ("wa kyeme", "Wa, kyeme", "tlhingan")]
    chosen = choose(corpora)
    assert chosen["data.languages"] == ["qaa", "qaa", "qab"]
    assert chosen["tokenizer.stand_ins"] == [["qaa", "sw"], ["qab", "fr"]]


def test_a_stand_in_is_no_language_of_the_run(choose):
    rows = [{"language": "sw"}, *(x | {"language": "mdw"} for x in rows_heard(sw=0.8))]
    assert choose([rows])["tokenizer.stand_ins"] == [["mdw", "fr"]]
    with pytest.raises(elocute.ElocuteError, match="tokens for only 3 languages"):
        choose([[*rows, {"language": "fr"}]])


@pytest.mark.parametrize("key", ["data.valid", "data.general"])
def test_nor_is_it_a_language_of_the_other_data(choose, manifest, tmp_path, key):
    other = write_manifest(tmp_path / "sw.jsonl", [entries_of(manifest)[0] | {"language": "sw"}])
    chosen = choose([rows_heard(sw=0.8)], "data.languages=mdw", f"{key}={other}")
    assert chosen["tokenizer.stand_ins"] == [["mdw", "fr"]]


def test_a_stated_language_pins_the_model_unless_it_is_one_of_several(choose):
    assert choose([[{"language": "mdw"}]], "decode.language=sw")["model.head.language"] == "sw"
    several = choose([[{"language": "fr"}, {"language": "sw"}]], "decode.language=sw")
    assert (several["model.head.language"], several["decode.language"]) == (None, "sw")


def test_a_language_takes_its_token_back_and_no_two_share_one(whisper):
    tuned = elocute.load(whisper).tokenizer.teaching(["mdw"], [])
    assert tuned.languages == ["en", "fr", "mdw"]
    assert tuned.teaching(["mdw", "sw"], []).languages == ["en", "mdw", "sw"]
    for stand_in in ("fr", "sw", "xx"):
        with pytest.raises(elocute.ElocuteError, match="cannot stand in"):
            tuned.teaching(["fr", "kab"], [("kab", stand_in)])


def test_the_detector_gives_the_probabilities_of_transformers(whisper, manifest):
    model = elocute.load(whisper)
    corpus = Corpus([manifest]).sample(1)
    found = Detector(model, translate=False)(corpus, 4)
    theirs = transformers.WhisperForConditionalGeneration.from_pretrained(whisper)
    processor = transformers.WhisperProcessor.from_pretrained(whisper)
    audio, rate = soundfile.read(corpus[0].audio)
    features = processor(audio, sampling_rate=rate, return_tensors="pt").input_features
    start = torch.tensor([[theirs.config.decoder_start_token_id]])
    logits = theirs(features, decoder_input_ids=start).logits[0, 0]
    rows = [theirs.generation_config.lang_to_id[f"<|{x}|>"] for x in found.probabilities]
    expected = logits[rows].softmax(0).tolist()
    assert list(found.probabilities.values()) == pytest.approx(expected, abs=1e-3)


@pytest.fixture(scope="module")
def bilingual(made_once, whisper):
    def make(folder):
        rows = []
        for tone, (language, text) in SPOKEN.items():
            soundfile.write(folder / f"{tone}.wav", sing(tone), 16_000)
            rows.append({"audio_filepath": f"{tone}.wav", "text": text, "language": language})
        data = write_manifest(folder / "rows.jsonl", rows)
        source = quick_learner(whisper, folder / "source")
        settings = (
            *(f"model.init={source}", f"data.train={data}", "data.valid_fraction=0"),
            *("train.max_steps=80", "optim.lr=1e-2", "optim.lr_factors=[]", "train.freeze=[]"),
            *(f"model.head.windows.{x}=0" for x in ("padded", "joined", "timed", "silent")),
            *("augment.speeds=1", "augment.time_masks=0", "augment.frequency_masks=0"),
            *("data.batch_size=2", "train.device=cpu", "model.dropout=0", "decode.beam=1"),
        )
        elocute.train("finetune", *settings, out=folder / "run")

    return made_once("whisper-bilingual", make) / "run"


def languages_heard(model, **options):
    audio = [sing(tone) for tone in SPOKEN]
    return [x.language for x in our_transcripts(model, audio, max_tokens=4, **options)]


def test_each_clip_is_reported_in_its_language_by_that_languages_own_name(bilingual):
    model = elocute.load(bilingual)
    assert languages_heard(model) == ["fr", "mboshi"]
    assert languages_heard(model, language="Mboshi") == ["mboshi"] * 2
    assert languages_heard(model, language="fr-CA") == ["fr"] * 2


def test_a_corpus_in_a_language_that_the_model_lacks_can_be_scored(bilingual, tmp_path):
    rows = [x | {"language": "kab"} for x in entries_of(bilingual.with_name("rows.jsonl"))]
    result = elocute.evaluate(bilingual, write_manifest(tmp_path / "k.jsonl", rows), max_tokens=4)
    assert result.metrics["wer"] == 0


def test_an_export_says_which_token_stands_in_and_keeps_it(bilingual, tmp_path):
    exported = elocute.export(bilingual, "hf", tmp_path)
    assert "For mboshi, ask the runtime for the language sw" in str(exported)
    generation = transformers.GenerationConfig.from_pretrained(tmp_path)
    assert (generation.language, [*generation.lang_to_id][-1]) == (None, "<|sw|>")
    generation.save_pretrained(tmp_path)
    assert elocute.load(tmp_path).head().languages == ["en", "fr", "mboshi"]


def test_a_graph_starts_in_the_language_of_its_run(bilingual):
    head = elocute.load(bilingual).head()
    facts = head.language_facts(None, "mboshi")
    assert facts["prefix"][1] == facts["languages"]["mboshi"] == head.prompt_format.special("sw")


@pytest.mark.slow
def test_real_corpora_are_told_apart_without_their_columns():
    paths = [str(real_data(f"{x}/train.jsonl")) for x in ("speechocean", "malayalam", "mboshi")]
    data = f"data.train={json.dumps(paths)}", "data.row_languages=false"
    chosen = chosen_under(f"model.init={from_hub(TINY)}", *data)
    assert chosen["data.languages"] == ["en", "ml", "qaa"]


@pytest.mark.slow
def test_a_real_corpus_of_six_languages_is_found_to_be_mixed():
    corpus = Corpus([real_data("languages/test.jsonl")], AudioDataConfig(row_languages=False))
    assert Detector(elocute.load(from_hub(TINY)), translate=False)(corpus, 8).is_mixed


@pytest.mark.slow
def test_rows_are_taught_under_their_own_languages(tmp_path):
    data = real_data("cases/two-languages/train.jsonl")
    settings = (
        *(f"model.init={from_hub(TINY)}", f"data.train={data}", f"data.valid={data}"),
        *("train.max_steps=20", "train.eval_every=0"),
        *("model.head.windows.padded=0", "model.head.windows.joined=0"),
    )
    run = elocute.train("finetune", *settings, out=tmp_path)
    heard = elocute.transcribe(run, [data.with_name(f"{x}.flac") for x in (0, 4, 5)])
    assert [x.language for x in heard] == ["en", "de", "de"]
