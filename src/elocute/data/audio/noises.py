"""Made-up sounds with no speech in them: hiss, hum, knocks and whistles."""

import numpy as np

_BANDS = 12
_HARMONICS = 8


def _wander(random: np.random.Generator, points: int, size: int) -> np.ndarray:
    """`size` values on straight lines between `points` normal draws."""
    places = np.linspace(0, points - 1, size)
    return np.interp(places, np.arange(points), random.standard_normal(points))


def _hiss(random: np.random.Generator, samples: int) -> np.ndarray:
    spectrum = np.fft.rfft(random.standard_normal(samples))
    bins = np.arange(1, len(spectrum) + 1)
    gains = bins ** -random.uniform(0, 1) * np.exp(_wander(random, _BANDS, len(bins)))
    return np.fft.irfft(spectrum * gains, samples)


def _whistle(random: np.random.Generator, samples: int, rate: int) -> np.ndarray:
    glide = random.uniform(0, 0.3) * _wander(random, int(random.integers(2, 12)), samples)
    pitch = np.exp(random.uniform(np.log(50), np.log(1500)) + glide)
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    gains = np.exp(random.standard_normal(_HARMONICS))
    return np.sum([gain * np.sin(n * phase) for n, gain in enumerate(gains, 1)], axis=0)


def _loudness(random: np.random.Generator, samples: int, rate: int) -> np.ndarray:
    """Steady, swelling or in bursts."""
    changes_a_second = np.exp(random.uniform(0, np.log(30)))
    points = 2 + int(changes_a_second * samples / rate)
    return np.exp(random.uniform(0, 3) * _wander(random, points, samples))


def synthetic_noise(seed: int, samples: int, rate: int) -> np.ndarray:
    if samples < 2:
        return np.zeros(samples, np.float32)
    random = np.random.default_rng(seed)
    noise = np.zeros(samples)
    for sound in _hiss(random, samples), _whistle(random, samples, rate):
        sound = sound * _loudness(random, samples, rate)
        noise += sound / np.abs(sound).max() * 10 ** random.uniform(-2, 0)
    peak = 10 ** random.uniform(-2.5, 0)
    return (noise * peak / np.abs(noise).max()).astype(np.float32)
