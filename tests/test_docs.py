"""The manual's commands, configs and snippets run, with the recipes cut down to a few steps."""

import json
import re
import shlex
import shutil
from pathlib import Path

import jsonschema
import pytest

from elocute.compat import ernie, launcher, mlperf, tfasr
from elocute.run.json_schema import json_schema
from elocute.config.yaml_files import parse_yaml
from elocute.run.drafting import draft_of
from elocute.run.recipes import RECIPES
from tests import corpora, old_configs
from tests.compat.test_ernie import CONFIG
from tests.compat.test_mlperf import TINY

ROOT = Path(__file__).parents[1]
FIRST = ["README.md", "docs/pretraining.md"]  # they make the runs that the others use
PAGES = list(
    dict.fromkeys(
        [*FIRST, "CONTRIBUTING.md", *(f"docs/{x.name}" for x in sorted(ROOT.glob("docs/*.md")))]
    )
)
BLOCK = re.compile(r"(<!-- not run: .* -->\n)?```(\w+)\n((?s:.*?))```")


@pytest.fixture(scope="module")
def workplace(tmp_path_factory, manifest, text_file):
    """With the files that the manual speaks of."""
    folder = tmp_path_factory.mktemp("manual")
    entries = corpora.entries_of(manifest)
    for name in ("train", "test", "dev"):
        corpora.write_manifest(folder / f"{name}.jsonl", entries)
    shutil.copy(entries[0]["audio_filepath"], folder / "clip.wav")
    shutil.copy(text_file, folder / "corpus.txt")
    corpora.topic_table(folder / "reviews.csv")
    corpora.sound_folder(folder / "sounds")
    (folder / "long").mkdir()
    shutil.copy(folder / "clip.wav", folder / "long")
    (folder / "long/clip.txt").write_text(entries[0]["text"])
    (folder / "params.txt").write_text("train.max_steps : 5")
    (folder / "ernie_config.json").write_text(
        json.dumps(CONFIG | {"vocab_size": 200, "max_position_embeddings": 64})
    )
    old_configs.write_old_manifests(manifest, folder)
    old_configs.write_config(folder / "model.yaml", old_configs.MLPERF, TINY)
    short = {"learning_config": {"running_config": {"num_epochs": 1}}}
    old_configs.write_config(
        folder / "config.yml", old_configs.TFASR, old_configs.SMALL_TFASR, short
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name in ("conformer-tiny", "bert-tiny", "text-classifier", "audio-classifier"):
            brief = {
                "extends": str(RECIPES[name]),
                "train": {"max_steps": 3},
                "checkpoint": {"every_steps": 1},
            }
            (folder / f"{name}.yaml").write_text(json.dumps(brief))
            patch.setitem(RECIPES, name, folder / f"{name}.yaml")
        yield folder


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_run_and_its_links_lead_somewhere(workplace, page, elocute_cli):
    text = (ROOT / page).read_text()
    for skipped, language, code in BLOCK.findall(text):
        if language == "python":
            exec(compile(code, page, "exec"), {}) if not skipped else compile(code, page, "exec")
        elif language == "yaml":
            jsonschema.validate(tree := parse_yaml(code, page)[0], json_schema())
            draft_of(tree).build()
        elif language == "sh" and not skipped:
            commands = (
                shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines()
            )
            for command in (words[1:] for words in commands if words[:1] == ["elocute"]):
                status, _, err = elocute_cli(*command)
                assert status == 0, (command, err)
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings
        ]


@pytest.mark.parametrize(
    ("program", "page"),
    [(mlperf, "mlperf-rnnt"), (tfasr, "tfasr"), (ernie, "ernie"), (launcher, "clusters")],
)
def test_every_flag_is_described(program, page):
    text = (ROOT / f"docs/{page}.md").read_text()
    flags = (
        action.option_strings[0]
        for action in program.parser()._actions[1:]
        if action.option_strings
    )
    assert [flag for flag in flags if f"`{flag}" not in text] == []


def test_the_json_schema_takes_the_recipes_and_refuses_a_typo(elocute_cli):
    schema = json.loads(elocute_cli("schema")[1])
    for path in RECIPES.values():
        jsonschema.validate(parse_yaml(path.read_text(), path.name)[0], schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"optim": {"learning_rate": 1}}, schema)
