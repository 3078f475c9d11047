"""The fields of a request, by OpenAI's names. No field names a file on the server."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator

from elocute.config.section import OneOrMore
from elocute.data.languages import language_code
from elocute.speech.serving.errors import ApiError

MOST_KEYWORDS = 1000
_WIDEST_BEAM = 16
_Short = Annotated[str, Field(max_length=100)]
Format = Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"]
_STREAMED_FORMATS = ("json", "text", "diarized_json")


class Guidance(BaseModel):
    """What steers the decoding, in an upload and in a live session."""

    model_config = ConfigDict(extra="allow")

    model: str | None = None  # any name means the server's model, so that clients need no change
    language: _Short | None = None
    languages: Annotated[list[_Short], OneOrMore] = []
    prompt: Annotated[str, Field(max_length=10_000)] | None = None
    keywords: Annotated[list[_Short], OneOrMore] = Field(
        [], max_length=MOST_KEYWORDS, validation_alias=AliasChoices("keywords", "hot_words")
    )
    hot_word_bonus: Annotated[float, Field(ge=0, le=100)] | None = None
    beam: Annotated[int, Field(ge=1, le=_WIDEST_BEAM)] | None = None

    @property
    def spoken_language(self) -> str | None:
        """None if it is to be detected, as for `auto` or for several `languages`."""
        name = self.languages[0] if len(self.languages) == 1 else self.language
        return name if language_code(name) else None


class UploadFields(Guidance):
    response_format: Format = "json"
    timestamp_granularities: Annotated[list[Literal["word", "segment"]], OneOrMore] = []
    include: Annotated[list[Literal["logprobs"]], OneOrMore] = []
    temperature: Annotated[float, Field(ge=0, le=1)] = 0
    chunking_strategy: Literal["auto"] = "auto"
    stream: bool = False

    @classmethod
    def parse(cls, pairs: Iterable[tuple[str, str]]) -> Self:
        """A list is a field that is repeated, with or without `[]` after its name."""
        values: dict[str, list[str]] = {}
        for name, value in pairs:
            if value.strip():  # a form sends its empty inputs too
                values.setdefault(re.sub(r"\[\d*\]$", "", name), []).append(value)
        given: dict[str, Any] = {name: x if len(x) > 1 else x[0] for name, x in values.items()}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise ApiError.of_invalid(error) from None

    @model_validator(mode="after")
    def _go_together(self) -> Self:
        if self.stream and self.response_format not in _STREAMED_FORMATS:
            message = f"only these formats can be streamed: {', '.join(_STREAMED_FORMATS)}"
            raise ApiError(400, "invalid_value", message, "stream")
        for name in ("known_speaker_names", "known_speaker_references"):
            if name in (self.model_extra or ()):
                message = "the server tells speakers apart only by their channels, not by voice"
                raise ApiError(400, "unsupported_parameter", message, name)
        return self

    @property
    def gives_logprobs(self) -> bool:
        return bool(self.include) and self.response_format == "json"

    @property
    def needs_words(self) -> bool:
        """Timing them takes some models a second pass."""
        return self.response_format not in ("json", "text") or self.gives_logprobs

    def idle_fields(self) -> list[str]:
        """Those that have no effect, whatever the model."""
        is_idle = {
            "temperature": self.temperature > 0,
            "languages": len(self.languages) > 1,
            "include": self.include and not self.gives_logprobs,
            "timestamp_granularities": (
                self.timestamp_granularities and self.response_format != "verbose_json"
            ),
        }
        return [*(name for name in is_idle if is_idle[name]), *(self.model_extra or ())]
