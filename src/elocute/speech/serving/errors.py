"""Errors in the form that OpenAI's clients read."""

from typing import Self

from pydantic import ValidationError
from starlette.responses import JSONResponse

_TYPES = {429: "rate_limit_error", 500: "server_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class Abandoned(Exception):
    """The client has gone, so there is nobody to answer."""


class ApiError(Exception):
    """`code` is for programs, and `param` names the field that is at fault."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param

    @classmethod
    def of_invalid(cls, error: ValidationError) -> Self:
        first = error.errors()[0]
        param = ".".join(part for part in first["loc"] if isinstance(part, str)) or None
        problem = first["msg"].removeprefix("Value error, ")
        return cls(400, "invalid_value", f"{param}: {problem}" if param else problem, param)

    @classmethod
    def internal(cls) -> Self:
        """The cause goes only to the server's log, since it may name the server's files."""
        return cls(500, "server_error", "the server failed on this request; its log says why")

    def record(self) -> dict[str, str | None]:
        kind = _TYPES.get(self.status, "invalid_request_error")
        return {"message": str(self), "type": kind, "param": self.param, "code": self.code}

    def response(self) -> JSONResponse:
        return JSONResponse({"error": self.record()}, self.status, _HEADERS.get(self.status))
