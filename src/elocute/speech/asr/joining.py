"""One source made of two: a speech model's encoder, and a head from elsewhere."""

import dataclasses
import re
from collections import ChainMap
from typing import Any, cast

from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.importers.source import Source

_KEPT_MODULES = ("encoder.", "frontend.")
_HEAD_KEYS = ("model.head.", "model.aux_heads.")


def joined(source: Source, form: Source, head: Source) -> Source:
    """`form` is the one that is wanted of `source`. Its heads and tokenizer are left behind."""
    settings = {key: x for key, x in form.settings.items() if not key.startswith(_HEAD_KEYS)}
    weights = {name: x for name, x in form.weights.items() if name.startswith(_KEPT_MODULES)}
    files = form.files
    if WordPieces.file_name in files:  # which would be found before the head's
        files = {name: files[name] for name in files if name != WordPieces.file_name}
    essential = [head.essential]
    if form.essential:
        essential.append(f"(?={'|'.join(map(re.escape, _KEPT_MODULES))})(?:{form.essential})")
    return dataclasses.replace(
        form,
        name=f"{form.name} and {head.name}",
        settings=settings | head.settings,
        weights=weights | head.weights,
        files=ChainMap(dict(head.files), cast(Any, files)),  # a run's are read only when needed
        origins=form.origins | head.origins,
        essential="|".join(filter(None, essential)),
        untouched={},
        progress=None,
        parts=(dataclasses.replace(form, pinned=source.pinned, license=source.license), head),
    )
