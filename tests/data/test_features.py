import kaldi_native_fbank as knf
import numpy as np
import pytest
import torch

from elocute.config.data import FeaturesConfig
from elocute.data.audio import read_audio
from elocute.data.batching import pad
from elocute.data.features import KaldiFilterbank
from tests.corpora import real_data, sing


def kaldi_fbank(samples, rate, bins):
    """With the settings that sherpa-onnx uses."""
    options = knf.FbankOptions()
    options.frame_opts.samp_freq, options.frame_opts.dither = rate, 0
    options.frame_opts.snip_edges = False
    options.mel_opts.num_bins, options.mel_opts.high_freq = bins, -400
    fbank = knf.OnlineFbank(options)
    fbank.accept_waveform(rate, samples.tolist())
    fbank.input_finished()
    frames = [fbank.get_frame(i) for i in range(fbank.num_frames_ready)]
    return np.array(frames, np.float32).reshape(-1, bins)


def assert_matches_kaldi(waveforms, rate=16_000, bins=80):
    audio, lengths = pad(waveforms, torch.float32)
    audio[torch.arange(audio.shape[1]) >= lengths[:, None]] = 0.5
    features, frames = KaldiFilterbank(FeaturesConfig(sample_rate=rate, mel_bins=bins))(
        audio, lengths
    )
    for row, count, samples in zip(features, frames, waveforms, strict=True):
        np.testing.assert_allclose(row[:count], kaldi_fbank(samples, rate, bins), atol=5e-3)


@pytest.mark.parametrize(("rate", "bins"), [(16_000, 80), (8_000, 40), (22_050, 64)])
def test_a_ragged_batch_matches_kaldi(rate, bins):
    noise = np.random.default_rng(0).normal(0.02, 0.1, 5000).astype(np.float32)
    short = [noise[:count] for count in (0, 79, 80, 100, 239, 240, 401, 800, 4999)]
    assert_matches_kaldi([sing("do fa re", rate), np.zeros(900, np.float32), *short], rate, bins)


def test_real_speech_matches_kaldi():
    paths = sorted(real_data("formats/wav").glob("*.wav"))
    assert len(paths) == 8
    assert_matches_kaldi([read_audio(str(path), 16_000) for path in paths])


def test_autocast_does_not_touch_the_features():
    batch, filterbank = pad([sing("mi")], torch.float32), KaldiFilterbank(FeaturesConfig())
    with torch.autocast("cpu", torch.bfloat16):
        found = filterbank(*batch)[0]
    assert torch.equal(found, filterbank(*batch)[0])
