import kaldi_native_fbank as knf
import librosa
import numpy as np
import pytest
import scipy
import soundfile
import torch

from elocute.data.audio.augment import Augmenter, add_noise_and_reverb
from elocute.data.audio.reading import non_silent_span, read_audio
from elocute.data.config import AugmentConfig
from elocute.data.loader.padding import pad
from elocute.speech.models.conformer.features import KaldiConfig, KaldiFilterbank
from elocute.speech.models.mlperf.features import MlperfFeaturesConfig, MlperfFilterbank
from elocute.speech.models.tfasr.features import TfasrFeaturesConfig, TfasrFilterbank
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
    features, frames = KaldiFilterbank(KaldiConfig(sample_rate=rate, mel_bins=bins))(audio, lengths)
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
    batch, filterbank = pad([sing("mi")], torch.float32), KaldiFilterbank(KaldiConfig())
    with torch.autocast("cpu", torch.bfloat16):
        features = filterbank(*batch)[0]
    assert torch.equal(features, filterbank(*batch)[0])


def ragged(filterbank):
    """Each utterance's samples, and its features in one batch."""
    waveforms = [sing("do fa re"), sing("mi")[:3217], sing("re")[:4800]]
    features, frames = filterbank(*pad(waveforms, torch.float32))
    return [
        (x.astype(float), row[:n].numpy())
        for x, row, n in zip(waveforms, features, frames, strict=True)
    ]


@pytest.mark.thorough
def test_mlperfs_features_match_librosa():
    window = 0.5 * (1 - np.cos(2 * np.pi * (np.arange(320) + 0.5) / 320))
    for samples, features in ragged(MlperfFilterbank(MlperfFeaturesConfig(window_ms=20))):
        emphasised = samples - 0.97 * np.append(samples[0], samples[:-1])
        power = librosa.feature.melspectrogram(
            y=emphasised,
            sr=16_000,
            n_fft=512,
            hop_length=160,
            win_length=320,
            window=window,
            pad_mode="reflect",
            n_mels=80,
        )
        np.testing.assert_allclose(features, np.log(power.T), atol=5e-3)


@pytest.mark.parametrize("spectrum", ["log_mel", "spectrogram", "mfcc"])
def test_tfasrs_features_follow_their_description(spectrum):
    def mel(hertz):
        return 1127 * np.log1p(hertz / 700)

    edges, bins = np.linspace(0, mel(8000), 82), mel(np.linspace(0, 8000, 257))
    filters = np.stack([np.interp(bins, edges[i : i + 3], [0, 1, 0]) for i in range(80)], 1)
    for samples, features in ragged(TfasrFilterbank(TfasrFeaturesConfig(spectrum=spectrum))):
        samples = scipy.signal.lfilter([1, -0.97], 1, samples / np.abs(samples).max())
        frames = librosa.util.frame(samples, frame_length=400, hop_length=160).T
        power = np.abs(np.fft.rfft(frames * scipy.signal.get_window("hann", 400), 512)) ** 2
        expected = librosa.power_to_db(power if spectrum == "spectrogram" else power @ filters)[
            :, :80
        ]
        expected = scipy.fft.dct(expected) / np.sqrt(160) if spectrum == "mfcc" else expected
        np.testing.assert_allclose(features, expected, atol=2e-2)


def test_silence_is_trimmed_at_both_ends():
    samples = np.pad(np.full(3000, 0.5), (9000, 7000)) + 1e-5
    assert non_silent_span(samples) == slice(9000 - 2047, 12_000 + 2047)


def test_noise_has_its_level_and_an_echo_keeps_the_timing(tmp_path):
    speech, response = sing("do re"), np.zeros(900)
    response[[100, 500]] = 1, 0.5
    for name, samples in {
        "noise": np.random.default_rng(0).normal(0, 0.1, 5000),
        "room": response,
    }.items():
        (tmp_path / name).mkdir()
        soundfile.write(tmp_path / name / "a.wav", samples, 16_000, "FLOAT")

    def augmented(**settings):
        drawn = Augmenter(
            AugmentConfig(noise_probability=1, reverb_probability=1, **settings), 0
        ).draw(0, 0)
        return add_noise_and_reverb(speech, 16_000, drawn)

    added = augmented(noise=tmp_path / "noise", noise_snr_db=(12, 12)) - speech
    assert 10 * np.log10(np.square(speech).sum() / np.square(added).sum()) == pytest.approx(
        12, abs=0.01
    )
    expected = speech + 0.5 * np.pad(speech, (400, 0))[: len(speech)]
    expected *= np.linalg.norm(speech) / np.linalg.norm(expected)
    np.testing.assert_allclose(augmented(reverb=tmp_path / "room"), expected, atol=1e-5)
