"""Reads a multipart request into memory, within limits that hold while it is still arriving."""

import asyncio
import sys
import time
from collections.abc import AsyncGenerator
from typing import NamedTuple

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from elocute.speech.serving.errors import Abandoned, ApiError
from elocute.speech.serving.fields import MOST_KEYWORDS, UploadFields
from elocute.speech.serving.limits import Limits

_FIELD_BYTES = 2**16
_MOST_FIELDS = MOST_KEYWORDS + 100
# A client that stalls or trickles would keep another from its place.
STALL_SECONDS = 30
_LEAST_BYTES_A_SECOND = 1000


class Form(NamedTuple):
    fields: UploadFields
    file: UploadFile


class _Parser(MultiPartParser):
    spool_max_size = sys.maxsize  # never to disk
    has_ended = False

    def on_end(self) -> None:
        self.has_ended = True


async def _chunks(request: Request, limits: Limits) -> AsyncGenerator[bytes, None]:
    def check_size(size: int) -> None:
        if size > limits.upload_bytes:
            message = (
                f"the upload is over the server's limit of {limits.upload_mb:g} MB "
                "(--max-upload-mb); compress the audio, or send it in parts"
            )
            raise ApiError(413, "upload_too_large", message, "file")

    check_size(int(request.headers.get("content-length", 0)))
    stream, size, began = request.stream(), 0, time.monotonic()
    while True:
        behind = max(time.monotonic() - began - size / _LEAST_BYTES_A_SECOND, 0)
        if not (chunk := await asyncio.wait_for(anext(stream), STALL_SECONDS - behind)):
            return
        size += len(chunk)
        check_size(size)
        yield chunk


def _malformed(problem: str) -> ApiError:
    message = f"{problem}; send multipart/form-data, with the audio as a file in the field `file`"
    return ApiError(400, "invalid_form", message, "file")


async def read_form(request: Request, limits: Limits) -> Form:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise _malformed("the request is not a form")
    parser = _Parser(
        request.headers,
        _chunks(request, limits),
        max_files=1,
        max_fields=_MOST_FIELDS,
        max_part_size=_FIELD_BYTES,
    )
    try:
        form = await parser.parse()
    except ClientDisconnect:
        raise Abandoned from None
    except TimeoutError:
        raise ApiError(408, "upload_timeout", "the upload has stalled; send it again") from None
    except (MultiPartException, ValueError) as error:
        raise _malformed(f"the form cannot be read ({str(error).rstrip('.')})") from None
    if not parser.has_ended:
        raise _malformed("the form is cut short")
    if not isinstance(file := form.get("file"), UploadFile):
        raise _malformed("the form has no file")
    texts = ((name, value) for name, value in form.multi_items() if isinstance(value, str))
    return Form(UploadFields.parse(texts), file)
