"""A recipe, a file or a mapping, and all that it extends -> a draft."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elocute.config.components import CONFIG_READERS
from elocute.config.draft import Author, Draft
from elocute.config.trees import flatten
from elocute.config.yaml_files import MAX_CHARACTERS, parse_yaml
from elocute.io.paths import expand_home
from elocute.io.text import read_text
from elocute.runtime.errors import ElocuteError, suggestion

ConfigSource = str | Path | Mapping[str, Any]
_Chain = tuple[Path, ...]  # the files that have led to one, each extending the next
_MAX_FILES = 100  # each counts as often as it is extended


@dataclass(frozen=True)
class Loader:
    recipes: Mapping[str, Path]
    migrate: Callable[[dict[str, Any], str], dict[str, Any]]
    """Gives a file's settings in today's keys, since a run may have stored it."""

    def read(self, source: ConfigSource) -> Draft:
        """`source` is a recipe's name, a file or a mapping; the last two may say `extends`."""
        draft = Draft()
        if isinstance(source, Mapping):
            self._apply(draft, source, {}, ())
        else:
            self._apply_file(draft, str(source), ())
        return draft

    def _apply_file(self, draft: Draft, name: str, chain: _Chain) -> None:
        folder = chain[-1].parent if chain else Path.cwd()
        path = (self.recipes.get(name) or folder / expand_home(name)).resolve()
        if not path.is_file():
            where = f"{chain[-1]}: extends: " if chain else ""
            raise ElocuteError(
                f"{where}{name} is neither a file nor a recipe.{suggestion(name, self.recipes)} "
                f"The recipes are: {', '.join(self.recipes)}."
            )
        if path in chain:
            raise ElocuteError(f"{chain[-1]}: extending {name} leads back here; break the loop")
        if len(draft.files) + len(chain) > _MAX_FILES:
            raise ElocuteError(
                f"{chain[0] if chain else 'config'}: extends leads to over {_MAX_FILES} files; "
                "extend each only once"
            )
        first = len(draft.settings)
        if reader := CONFIG_READERS.get(path.suffix.lower()):
            pkgutil.resolve_name(reader)(draft, path)
            # It knows nothing of our kinds, so a key that the chosen one lacks is not refused.
            draft.settings[first:] = [x._replace(layer=0) for x in draft.settings[first:]]
        else:
            tree, lines = parse_yaml(read_text(path, MAX_CHARACTERS), str(path))
            if not isinstance(tree, Mapping):
                raise ElocuteError(
                    f"{path}:1: a config holds lines such as `extends: conformer-tiny`"
                )
            self._apply(draft, tree, lines, (*chain, path))
        if name in self.recipes:
            draft.settings[first:] = [
                setting._replace(author=Author.RECIPE, recipe=name)
                for setting in draft.settings[first:]
            ]
        draft.files.append(str(path))

    def _apply(
        self, draft: Draft, tree: Mapping[str, Any], lines: Mapping[str, int], chain: _Chain
    ) -> None:
        parents = tree.get("extends") or []
        for parent in parents if isinstance(parents, list) else [parents]:
            self._apply_file(draft, str(parent), chain)
        origin = str(chain[-1]) if chain else "config"
        settings = flatten({key: value for key, value in tree.items() if key != "extends"})
        folder = chain[-1].parent if chain else None
        draft.update(self.migrate(settings, origin), origin, lines, folder)
