import os
from typing import Annotated

from typer import Context, Option

from elocute.cli import decoding, options
from elocute.runtime.lifetime import importing
from elocute.speech.serving.limits import Limits

_KEPT_KERNELS = "128"


def command(
    context: Context,
    run: options.Model,
    host: Annotated[
        str, Option(help="Where to listen. Any address but loopback needs an API key.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 is any free one.")] = 8000,
    api_key: Annotated[
        str | None,
        Option(metavar="KEY", help="What clients must send. [default: $ELOCUTE_API_KEY]"),
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        Option(metavar="URL", help="Let web pages from there call it. May be repeated."),
    ] = None,
    max_upload_mb: Annotated[
        float, Option(metavar="N", help="A larger request gets a 413.")
    ] = Limits.upload_mb,
    max_seconds: Annotated[
        float, Option(metavar="N", help="Longer audio gets a 413.")
    ] = Limits.seconds,
    max_requests: Annotated[
        int, Option(metavar="N", help="When so many are in hand, another gets a 429.")
    ] = Limits.requests,
) -> None:
    """Put a recogniser behind OpenAI's transcription API."""
    chosen = decoding.options_of(context)
    # oneDNN keeps a kernel for each length that it has met, and so does torch for each thread.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, _KEPT_KERNELS)

    with importing():
        from elocute.api.serve import check_access, serve

    serve(
        api_key=check_access(host, api_key),
        model=options.model_with(context, run, "recognize", "a recogniser"),
        host=host,
        port=port,
        allow_origins=allow_origin or (),
        max_upload_mb=max_upload_mb,
        max_seconds=max_seconds,
        max_requests=max_requests,
        **chosen,
    )
