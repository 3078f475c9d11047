"""What all requests share: the model, its batcher, their threads and the limits."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from elocute.data.languages import language_code
from elocute.runtime.errors import ElocuteError
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.segmenting import Clip
from elocute.speech.decode.transcriber import Transcriber
from elocute.speech.search.options import DecodeOptions
from elocute.speech.serving.batching import Batcher, Ticket
from elocute.speech.serving.errors import ApiError
from elocute.speech.serving.fields import Guidance
from elocute.speech.serving.limits import Limits
from elocute.speech.serving.metrics import Metrics

Value = TypeVar("Value")


class Service:
    def __init__(
        self, transcriber: Transcriber, name: str, options: DecodeOptions, limits: Limits
    ) -> None:
        """`options` hold for each request that does not say otherwise."""
        self.name = name
        self.limits = limits
        self.metrics = Metrics()
        self._transcriber = transcriber
        self._usual = transcriber.decoder(options)
        self._active = 0
        self.metrics.active_requests.set_function(lambda: self._active)
        self._threads = ThreadPoolExecutor(limits.requests, "request")
        self._batcher = Batcher(transcriber.model, self.metrics.count_batch)

    def warm_up(self) -> None:
        """Decodes some noise, so that the first request does not wait for what is made lazily."""
        rate = self._usual.model.sample_rate
        noise = np.random.default_rng(0).normal(0, 0.01, rate).astype(np.float32)
        decoder = self._transcriber.vary(self._usual, {"max_tokens": 2})
        decoder.from_clips([Clip("noise", 0.0, noise, rate)])
        decoder.tokenizer.encode("a prompt")

    def close(self) -> None:
        self._threads.shutdown()
        self._batcher.close()

    @contextlib.contextmanager
    def admit(self) -> Iterator[Ticket]:
        """Holds one of the places for requests. Only the event loop calls it."""
        if self._active >= self.limits.requests:
            message = (
                f"the server is busy with {self._active} requests, which is its limit "
                "(--max-requests); try again shortly"
            )
            raise ApiError(429, "rate_limit_exceeded", message)
        ticket = Ticket(self._batcher)
        self._active += 1
        try:
            yield ticket
        finally:
            ticket.abandon()
            self._active -= 1

    async def run(self, work: Callable[..., Value], *arguments: Any) -> Value:
        """In a thread, of which there is one for each request that is admitted."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    async def each(self, values: Iterator[Value]) -> AsyncIterator[Value]:
        """As `run`, for each step of a generator."""
        while (value := await self.run(next, values, None)) is not None:
            yield value

    def decoder(
        self, ticket: Ticket, guidance: Guidance, *, translate: bool = False, words: bool = False
    ) -> tuple[ClipDecoder, list[str]]:
        """A request's decoder, and those of its fields that this model can make no use of."""
        options, idle = self._conditioning(guidance, translate)
        options |= {"beam": guidance.beam, "hot_word_bonus": guidance.hot_word_bonus}
        try:
            writable = []
            for index, keyword in enumerate(guidance.keywords):
                if self._transcriber.can_write(keyword):
                    writable.append(keyword)
                else:  # the transcriber would name it in the log, which is to hold no client's text
                    idle.append(f"keywords[{index}]")
            if writable:
                options["hot_words"] = [*self._usual.config.hot_words, *writable]
            decoder = self._transcriber.vary(self._usual, options, words=words)
        except ElocuteError as error:
            raise ApiError(400, "invalid_value", str(error)) from None
        return ticket.batched(decoder), idle

    def _conditioning(self, guidance: Guidance, translate: bool) -> tuple[DecodeOptions, list[str]]:
        """Clients send a language and a prompt to any model, and only Whisper takes both."""
        language, tokenizer = guidance.spoken_language, self._usual.tokenizer
        if self._usual.head.languages:
            if language and not tokenizer.language_named(language):
                message = f"the model has no language {language!r}; give a code such as 'en'"
                raise ApiError(400, "unsupported_language", message, "language")
            options = {"language": language, "prompt": guidance.prompt}
            return options | {"translate": translate or None}, []
        if translate:
            message = "this model cannot translate; that takes a multilingual Whisper"
            raise ApiError(400, "unsupported_model", message, "model")
        if self._usual.head.takes_language:
            return {"language": language}, ["prompt"] if guidance.prompt else []
        own = language_code(tokenizer.language)
        if language and own and language_code(language) != own:
            message = f"the server's model was loaded for the language {tokenizer.language!r}"
            raise ApiError(400, "unsupported_language", message, "language")
        is_idle = {"language": language and not own, "prompt": guidance.prompt}
        return {}, [name for name in is_idle if is_idle[name]]
