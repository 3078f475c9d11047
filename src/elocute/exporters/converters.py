"""Other people's converters and runtimes, which talk a lot and fail in many ways."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from elocute.runtime.errors import ElocuteError, gist


@contextlib.contextmanager
def converting(runtime: str) -> Iterator[None]:
    """Their remarks are for their own developers; a failure becomes a refusal, with its reason."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    except (ElocuteError, OSError):
        raise
    except Exception as error:
        reason = gist(error.__cause__ or error, 200)
        raise ElocuteError(f"{runtime} cannot hold this model: {reason}") from error
    finally:
        logging.disable(logging.NOTSET)


def quiet_session(path: Path) -> Any:
    """An ONNX file, opened in ONNX Runtime."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
