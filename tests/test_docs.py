"""The manual is current, and its examples run, with the recipes cut down to a few steps."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import jsonschema
import pytest

import elocute
from elocute.compat.ernie import flags as ernie
from elocute.compat.launch import flags as launcher
from elocute.compat.mlperf import flags as mlperf
from elocute.compat.tfasr import flags as tfasr
from elocute.config import registry
from elocute.config.yaml_files import parse_yaml
from elocute.extend import EncoderConfig, LoggerConfig
from elocute.run.recipes import RECIPES
from elocute.run.resolve.config import all_possible_keys, build_config
from elocute.run.resolve.drafting import draft_of
from tests import corpora, old_configs
from tests.compat.test_ernie import CONFIG
from tests.compat.test_mlperf import TINY
from tests.manual import DOCS, GENERATED
from tests.text.test_answering import questions

ROOT = DOCS.parent
FIRST = ["docs/guides/from-scratch.md", "docs/pretraining.md"]  # they make the others' runs
MANUAL = [str(x.relative_to(ROOT)) for x in sorted(DOCS.rglob("*.md"))]
PAGES = list(dict.fromkeys([*FIRST, "README.md", "CONTRIBUTING.md", *MANUAL]))
RUN_ELSEWHERE = "docs/extending.md"  # by test_plugins.py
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
    corpora.topic_table(folder / "messages.csv")
    (folder / "train.conll").write_text("the\tB-PET\ncat\tI-PET\nsat\tO\n\n" * 9)
    corpora.write_manifest(folder / "questions.jsonl", questions(9, phrases=1))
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
        names = "conformer-tiny bert-tiny text-classifier audio-classifier text-tagger punctuation"
        for name in names.split():
            brief = {
                "extends": str(RECIPES[name]),
                "train": {"max_steps": 3},
                "checkpoint": {"every_steps": 1},
            }
            (folder / f"{name}.yaml").write_text(f"# {name}, briefly.\n{json.dumps(brief)}")
            patch.setitem(RECIPES, name, folder / f"{name}.yaml")
        yield folder


def commands_in(language, code):
    """Each `elocute` command's arguments, and the error that the manual shows for it, if any.

    An `sh` block holds only commands. In a `text` block, each follows `$ ` and precedes its output.
    """
    code = code.replace("\\\n", "")
    parts = code.splitlines() if language == "sh" else f"\n{code}".split("\n$ ")[1:]
    for part in parts:
        line, _, output = part.partition("\n")
        words = shlex.split(line, comments=True)
        if words[:1] == ["elocute"]:
            arguments = [word for word in words[1:] if not word.startswith("train.max_steps=")]
            yield arguments, output if output.startswith("error:") else None


@pytest.mark.thorough
@pytest.mark.parametrize("page", [page for page in PAGES if page != RUN_ELSEWHERE])
def test_a_pages_examples_run(workplace, page, elocute_cli):
    namespace = {}  # a page's snippets build on one another
    for skipped, language, code in BLOCK.findall((ROOT / page).read_text()):
        if language == "python":
            program = compile(code, page, "exec")
            if not skipped:
                exec(program, namespace)
        elif language == "yaml":
            tree = parse_yaml(code, page)[0]
            jsonschema.validate(tree, elocute.schema())
            build_config(draft_of(tree))
        elif language in ("sh", "text") and not skipped:
            for command, error in commands_in(language, code):
                status, _, err = elocute_cli(*command)
                assert bool(status) == bool(error), (command, err)
                assert not error or " ".join(error.split()) in " ".join(err.split())


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_a_pages_links_lead_somewhere(page):
    prose = BLOCK.sub("", (ROOT / page).read_text())
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        assert not anchor or anchor in anchors_of(path), f"{target}#{anchor}"


@pytest.mark.parametrize("page", ["coming-from", "troubleshooting"])
def test_the_keys_and_flags_that_a_table_advises_exist(page, elocute_cli):
    rows = (line.split("|") for line in (DOCS / f"{page}.md").read_text().splitlines())
    advice = " ".join(re.findall("`(.*?)`", " ".join(row[2] for row in rows if len(row) > 2)))
    keys = set(re.findall(r"\b[a-z]+\.[a-z_.]+", advice)) - {"metrics.jsonl"}
    assert keys and keys <= {x.key for x in all_possible_keys()}
    commands = "train", "transcribe", "eval", "export", "check"
    flags = re.findall("--[a-z-]+", " ".join(elocute_cli(x, "--help")[1] for x in commands))
    assert set(re.findall("--[a-z-]+", advice)) <= set(flags)


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES if page != "README.md" and f"]({page})" not in readme] == []


@pytest.mark.thorough
def test_the_site_builds_with_every_page_and_no_broken_link(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    index = json.loads((tmp_path / "search/search_index.json").read_text())
    assert "guides/adapt/" in {entry["location"] for entry in index["docs"]}


@pytest.mark.parametrize("name", GENERATED)
def test_a_generated_page_is_current(name):
    assert (DOCS / name).read_text("utf-8") == GENERATED[name](), "run `make docs`"


def test_plugins_stay_out_of_the_config_reference(monkeypatch):
    before = GENERATED["config.md"]()
    monkeypatch.setattr(registry, "_registered", {})

    @elocute.register("outside")
    class OutsideEncoder(EncoderConfig):
        depth: int = 1

    @elocute.register("outside")
    class OutsideLogger(LoggerConfig):
        address: str = ""

    assert GENERATED["config.md"]() == before


def test_every_key_is_described(monkeypatch):
    monkeypatch.setattr(registry.Registry, "names", registry.Registry.built_in_names)
    assert [x.key for x in all_possible_keys() if not x.description] == []


@pytest.mark.parametrize("program", [mlperf, tfasr, ernie, launcher])
def test_every_flag_is_described(program):
    assert [action.dest for action in program.parser()._actions if not action.help] == []


def test_the_json_schema_takes_the_recipes_and_refuses_a_typo(elocute_cli):
    schema = json.loads(elocute_cli("schema")[1])
    validator = jsonschema.validators.validator_for(schema)(schema)
    validator.check_schema(schema)
    for path in RECIPES.values():
        validator.validate(parse_yaml(path.read_text(), path.name)[0])
    validator.validate({"model": {"aux_heads": {"ctc": None}}})
    with pytest.raises(jsonschema.ValidationError):
        validator.validate({"optim": {"learning_rate": 1}})
