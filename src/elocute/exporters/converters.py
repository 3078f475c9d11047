"""Other people's converters, which talk a lot and fail in many ways."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator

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
