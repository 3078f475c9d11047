"""Writes docs/config.md from the schema: `make docs`."""

import json
import re
from typing import Literal, get_args, get_origin

from elocute.config.loading import ALIASES, schema_keys
from elocute.config.task import TaskConfig

INTRODUCTION = """\
# Config reference

<!-- Generated from the schema by `make docs`. -->

A config is a recipe, or a YAML file that may extend recipes and other files. `key=value` on the
command line overrides either. Later settings win; mappings merge, and lists are replaced.

```yaml
extends: conformer-tiny
data:
  train: [studio.jsonl, phone.jsonl]  # relative to this file
optim:
  lr: 1e-3
```

On the command line, paths are relative to the working directory, `null` unsets a key, and a list is
`[a,b]`. `yes`, `no`, `on` and `off` set a switch, and are words anywhere else. An unknown key is
refused, with the nearest right one. `elocute schema` prints a JSON schema for editors.

The defaults below describe a Conformer of 16 blocks of width 144; recipes change them. Under
`tasks.NAME`, every key from `task` to `classify` may be set too.
"""


def render():
    text, section = INTRODUCTION, None
    keys = schema_keys()
    for key in sorted(keys, key=lambda key: "." in key):
        field, parts = keys[key], key.split(".")
        if key.startswith("tasks.*.") and parts[2] in TaskConfig.model_fields:
            continue
        if (heading := f"`{parts[0]}`" if len(parts) > 1 else "Top level") != section:
            section = heading
            text += f"\n## {heading}\n\n| Key | Default | Meaning |\n|---|---|---|\n"
        meaning = re.sub(r"\s+", " ", field.description)
        if (
            get_origin(field.annotation) is Literal
            and len(choices := get_args(field.annotation)) > 1
        ):
            meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
        meaning += "".join(f" Also `{alias}`." for alias in ALIASES if ALIASES[alias] == key)
        name = key.replace("*", "NAME" if key.startswith("tasks") else "PATH")
        default = json.dumps(field.default).strip('"')
        text += f"| `{name}` | `{default}` | {meaning} |\n"
    return text


if __name__ == "__main__":
    print(render(), end="")
