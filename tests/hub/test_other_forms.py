"""OpenAI's own files, against its package; and forms of MMS and NeMo that people have."""

import dataclasses
import io
import json

import pytest
import tokenizers
import torch
import transformers
import whisper as openai_whisper

import elocute
from elocute.importers.base import read_source
from elocute.importers.hub import download_file
from elocute.runtime.errors import ElocuteError
from tests.data.layouts import make, spans
from tests.parakeet.models import members_of, nemo_file, saved, with_setting, write_archive
from tests.pretrained.models import LETTERS, clips, wav2vec2_folder


def openai_model(tokens, bins=80):
    dims = openai_whisper.ModelDimensions(bins, 1500, 16, 2, 1, tokens, 448, 16, 2, 2)
    torch.manual_seed(0)
    model = openai_whisper.Whisper(dims)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model, {"dims": dataclasses.asdict(dims), "model_state_dict": model.state_dict()}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("tokens", "bins", "home"),
    [pytest.param(51_864, 80, "tiny.en", marks=pytest.mark.slow), (51_866, 128, "tiny")],
)
@torch.no_grad()
def test_openais_file_gives_its_numbers_and_tokens(tmp_path, tokens, bins, home):
    try:
        download_file(f"openai/whisper-{home}", "tokenizer.json")
    except ElocuteError:
        pytest.skip(f"needs the tokenizer of whisper-{home} from the hub")
    theirs, stored = openai_model(tokens, bins)
    torch.save(stored, tmp_path / "model.pt")
    model, audio = elocute.load(tmp_path / "model.pt"), torch.from_numpy(clips()[0])
    task = openai_whisper.decoding.DecodingTask(
        theirs, openai_whisper.DecodingOptions(language="en")
    )
    ids = [*task.tokenizer.sot_sequence_including_notimestamps, *task.tokenizer.encode(" Día 1")]
    prompt_format, decoder = model.head().prompt_format, model.head().decoder
    assert prompt_format.rows_of(" Día 1") == task.tokenizer.encode(" Día 1")
    assert prompt_format.special("notimestamps") == task.tokenizer.no_timestamps
    assert tuple(model.tokenizer.suppressed) == task._get_suppress_tokens()
    assert ("yue" in model.tokenizer.languages) == (tokens == 51_866)
    features = openai_whisper.log_mel_spectrogram(openai_whisper.pad_or_trim(audio), bins)
    frames, lengths = model(audio[None], torch.tensor([len(audio)]))
    ours = decoder.logits(decoder.teacher_force([ids], frames, lengths.tolist()))
    torch.testing.assert_close(
        ours, theirs(features[None], torch.tensor([ids]))[0], atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("highlights", [False, True])
@pytest.mark.parametrize("suffix", ["json", "srt", "tsv", "vtt"])
def test_what_openais_writers_save_gives_its_segments(tmp_path, monkeypatch, suffix, highlights):
    def segment(start, words):
        timed = [
            {"word": f" {word}", "start": start + at / 2, "end": start + (at + 1) / 2}
            for at, word in enumerate(words)
        ]
        text = "".join(word["word"] for word in timed)
        return {"start": start, "end": timed[-1]["end"], "text": text, "words": timed}

    segments = [segment(0, ["One,", "three."]), segment(2.5, ["Enter", "eight", "eight."])]
    result = {"text": "".join(x["text"] for x in segments), "segments": segments, "language": "en"}
    monkeypatch.chdir(tmp_path)
    make({"c/a.wav": 5})
    openai_whisper.utils.get_writer(suffix, "c")(result, "a.wav", highlight_words=highlights)
    assert spans("c") == [("One, three.", 0, 1), ("Enter eight eight.", 2.5, 1.5)]


def test_an_odd_file_of_openais_is_refused_by_its_fault(tmp_path):
    _, stored = openai_model(300)
    tensors, dims = stored["model_state_dict"], stored["dims"]
    for odd, said in (
        (stored, "has 300 tokens, unlike any Whisper of OpenAI's"),
        ({"state_dict": {f"model.{k}": x for k, x in tensors.items()}}, 'with no "dims"'),
        (stored | {"dims": dims | {"n_audio_ctx": 750}}, r"dims\.n_audio_ctx: 750"),
        (stored | {"dims": dims | {"n_text_layer": 10**5}}, "100000"),
        (stored | {"model_state_dict": tensors | {"extra": torch.ones(1)}}, "the tensor extra"),
    ):
        torch.save(odd, tmp_path / "model.pt")
        with pytest.raises(ElocuteError, match=said):
            read_source(str(tmp_path / "model.pt"))


@torch.no_grad()
def test_a_tuned_mms_needs_no_adapter_file(tmp_path):
    layout = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "adapter_attn_dim": 4}
    folder = wav2vec2_folder(tmp_path, **layout)
    ids = {letter: id_ for id_, letter in enumerate(LETTERS)}
    (folder / "vocab.json").write_text(json.dumps({"eng": ids, "tur": ids}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json", target_lang="tur")
    tokenizer.save_pretrained(folder)
    inputs = transformers.Wav2Vec2FeatureExtractor()(clips()[0], return_tensors="pt")
    logits = transformers.Wav2Vec2ForCTC.from_pretrained(folder)(inputs.input_values)[0]
    model, audio = elocute.load(folder), torch.from_numpy(clips()[0])[None]
    ours = model.ctc(model(audio, torch.tensor([audio.shape[1]]))[0])
    torch.testing.assert_close(ours, logits, atol=1e-3, rtol=0)
    with pytest.raises(ElocuteError, match=r"no adapter\.eng\.safetensors, and its own .* 'tur'"):
        elocute.load(folder, language="eng")


def test_nemos_other_name_for_the_limit_on_symbols(tmp_path):
    greedy = {"max_symbols_per_step": 3}
    members = with_setting(members_of(nemo_file("rnnt")), "decoding.greedy", greedy)
    source = read_source(str(write_archive(tmp_path / "m.nemo", members)))
    assert source.untouched["model.head.max_symbols_per_frame"] == 3


@pytest.mark.parametrize("part", ["fb", "window"])
def test_a_filterbank_that_is_not_the_configs_is_named(tmp_path, capsys, part):
    read_source(str(nemo_file("ctc")))
    assert capsys.readouterr().err == ""
    members = members_of(nemo_file("ctc"))
    tensors = torch.load(io.BytesIO(members["model_weights.ckpt"]))
    tensors[f"preprocessor.featurizer.{part}"] **= 2
    members["model_weights.ckpt"] = saved(tensors)
    read_source(str(write_archive(tmp_path / "m.nemo", members)))
    assert f"featurizer.{part} is not what its config describes" in capsys.readouterr().err


def test_a_whisper_export_has_what_its_tokenizer_needs(hub, whisper, tmp_path):
    (tmp_path / "tiny").mkdir()
    (tmp_path / "tiny/normalizer.json").write_text('{"colour": "color"}')
    hub.publish("openai/whisper-tiny", tmp_path / "tiny")
    elocute.export(whisper, "hf", tmp_path / "out")
    theirs = transformers.WhisperTokenizer.from_pretrained(tmp_path / "out")
    assert theirs.normalize("The colour.") == "the color"
    tokens = tokenizers.Tokenizer.from_file(str(tmp_path / "out/tokenizer.json")).encode("d").tokens
    assert tokens == ["<|startoftranscript|>", "<|notimestamps|>", "d", "<|endoftext|>"]
