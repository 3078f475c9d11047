"""Pretrained recognisers in other runtimes."""

import pytest
import torch
import transformers

import elocute
from tests.corpora import sherpa_transcripts
from tests.pretrained.models import clips, whisper_folder
from tests.pretrained.test_whisper import our_transcripts, their_texts

TEXTS = ["do", "mi", "fa"]


@pytest.mark.parametrize("multilingual", [True, False])
def test_whisper_comes_out_as_it_went_in(tmp_path, multilingual):
    source = whisper_folder(tmp_path / "source", multilingual)
    elocute.export(source, "hf", tmp_path / "out")
    load = transformers.WhisperForConditionalGeneration.from_pretrained
    torch.testing.assert_close(load(tmp_path / "out").state_dict(), load(source).state_dict())
    assert their_texts(tmp_path / "out") == their_texts(source)
    again, first = (our_transcripts(elocute.load(x)) for x in (tmp_path / "out", source))
    assert again == first


def test_transformers_searches_with_the_runs_beam_and_does_not_wait_for_a_loop(
    whisper, brief, tmp_path
):
    settings = *brief, f"model.init={whisper}", "data.valid_fraction=0", "decode.beam=3"
    run = elocute.train("finetune", *settings, "keep.rehearsal=0", out=tmp_path / "run")
    elocute.export(run, "hf", tmp_path / "hf")
    generation = transformers.GenerationConfig.from_pretrained(tmp_path / "hf")
    generation.validate(strict=True)
    assert (generation.num_beams, generation.early_stopping) == (3, True)


def test_a_format_says_what_it_cannot_hold(whisper, brief, tone_run, tmp_path):
    settings = *brief, f"model.init={whisper}", "model.head=ctc", "data.valid_fraction=0"
    run = elocute.train("finetune", *settings, out=tmp_path / "run")
    for model, kind, reason in (
        (run, "hf", "cannot hold the head ctc"),
        (run, "sherpa-onnx", "computes Kaldi's features, not whisper's"),
        (tone_run, "hf", "for Whisper, wav2vec2, .* and FastConformer"),
    ):
        with pytest.raises(elocute.ElocuteError, match=reason):
            elocute.export(model, kind, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.thorough
def test_sherpa_hears_what_a_wav2vec2_hears(wav2vec2, tmp_path):
    model = elocute.load(wav2vec2)
    elocute.export(model, "sherpa-onnx", tmp_path)
    assert sherpa_transcripts(tmp_path, clips()) == model.transcribe(clips())


@pytest.mark.thorough
@pytest.mark.parametrize("family", ["whisper", "wav2vec2"])
def test_either_family_exports_to_onnx(request, tmp_path, family):
    export = elocute.export(request.getfixturevalue(family), "onnx", tmp_path)
    assert len(export.record["differences"]) == {"whisper": 3, "wav2vec2": 2}[family]
