"""Synthetic speech from eSpeak NG, through the library that the `demo` extra installs."""

import ctypes
from typing import Any

import numpy as np

from elocute.runtime.errors import ElocuteError, import_extra

_SYNCHRONOUS = 2
_DO_NOT_EXIT = 0x8000
_RATE = 1
_PITCH = 3
_UTF8 = 1
_Receiver = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p
)


class Synthesizer:
    """The same text never comes out quite the same twice, so keep what it makes."""

    def __init__(self) -> None:
        loader = import_extra("espeakng_loader", "demo", "the demo")
        self._library = ctypes.CDLL(loader.get_library_path())
        data = loader.get_data_path()
        self.sample_rate = self._library.espeak_Initialize(
            _SYNCHRONOUS, 0, data.encode(), _DO_NOT_EXIT
        )
        if self.sample_rate <= 0:
            raise ElocuteError(f"eSpeak NG cannot read {data}; install it under a shorter path")
        self._pieces: list[np.ndarray] = []
        self._receiver = _Receiver(self._receive)  # the library keeps only its address
        self._library.espeak_SetSynthCallback(self._receiver)

    def _receive(self, samples: Any, count: int, _: object) -> int:
        if count > 0:
            self._pieces.append(np.ctypeslib.as_array(samples, (count,)).copy())
        return 0

    def speak(self, text: str, voice: str, words_per_minute: int, pitch: int) -> np.ndarray:
        """Float samples at `sample_rate`. `voice` is a language and a variant, as `en-us+f3`."""
        if self._library.espeak_SetVoiceByName(voice.encode()):
            raise ElocuteError(f"eSpeak NG has no voice {voice}; reinstall the demo extra")
        self._library.espeak_SetParameter(_RATE, words_per_minute, 0)
        self._library.espeak_SetParameter(_PITCH, pitch, 0)
        self._pieces = []
        encoded = text.encode()
        size = ctypes.c_size_t(len(encoded) + 1)
        self._library.espeak_Synth(encoded, size, 0, 1, 0, _UTF8, None, None)
        return np.concatenate(self._pieces).astype(np.float32) / 32768
