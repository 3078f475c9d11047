"""N-gram models against KenLM, and against its estimator where that is installed."""

import bz2
import gzip
import lzma
import math
import shutil
import subprocess

import kenlm
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import elocute
from elocute.speech.search.ngrams.arpa import read_arpa
from elocute.speech.search.ngrams.model import (
    END,
    START,
    UNKNOWN,
    NgramModel,
    SummingModel,
    summing_tables_of,
    tables_of,
)
from tests.corpora import entries_of, real_data

CPU = torch.device("cpu")
# Not interpolated, with no <unk>, and with a 3-gram whose last two words are no 2-gram.
BY_HAND = """A remark.

\\data\\
ngram 1=5
ngram 2=6
ngram 3=2

\\1-grams:
-1.0\t</s>
-99\t<s>\t-0.3
-0.5\ta\t0.2
-0.7\tb\t-0.1
-0.9\tc\u00a0d

\\2-grams:
-1.9\ta b\t-0.4
-0.2\t<s> a\t-0.6
-0.3\tb </s>
-0.8\t<s> b
-0.6\tb a
-0.5\ta </s>

\\3-grams:
-0.1\t<s> a a
-2.5\ta b </s>

\\end\\
"""


def sentences(count, seed):
    """Words of Zipf's frequencies, each of which depends on the one before."""
    draw = np.random.default_rng(seed)
    for _ in range(count):
        ranks = draw.zipf(1.4, draw.integers(1, 12)) % 300
        yield " ".join(f"w{(a + b // 3) % 300}" for a, b in zip(ranks, [0, *ranks], strict=False))


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("ngrams") / "text.txt"
    path.write_text("".join(f"{line}\n" for line in sentences(1500, 0)))
    return path


def our_scores(path, lines):
    model = NgramModel(tables_of(read_arpa(path)), CPU)
    ids = {unit: id_ for id_, unit in enumerate(model.units)}
    rows = [[ids.get(word, UNKNOWN) for word in line.split(" ") if word] for line in lines]
    padded = pad_sequence([torch.tensor([*row, END]) for row in rows], padding_value=-1)
    history, totals = model.start.expand(len(rows), -1), np.zeros(len(rows))
    for units in padded:
        log_probs = model.log_probs(history, units.clamp_min(0)[:, None])[:, 0]
        totals += log_probs.where(units >= 0, 0).numpy()
        history = model.advance(history, units.clamp_min(0))
    return totals / math.log(10)


def their_scores(path, lines):
    model = kenlm.Model(str(path))
    return np.array([sum(score for score, _, _ in model.full_scores(line)) for line in lines])


@pytest.mark.parametrize(("order", "prune"), [(2, 0), (5, 0), (4, 1)])
def test_scores_are_kenlms(text, tmp_path, order, prune):
    path = elocute.lm(text, tmp_path / "lm.arpa", order=order, prune=prune).path
    lines = [*sentences(200, 1), "", "never seen w1"]
    assert our_scores(path, lines) == pytest.approx(their_scores(path, lines), abs=1e-4)


@pytest.mark.parametrize("first_word", ["e", "<UNK>"])
def test_another_toolkits_file_scores_as_in_kenlm(tmp_path, first_word):
    text = BY_HAND.replace("1=5", "1=6").replace("1-grams:", f"1-grams:\n-3\t{first_word}")
    (path := tmp_path / "lm.arpa").write_text(f"#{text}")
    lines = ["a a b", "a b", "b a c\u00a0d", "x a", "a a a b"]
    assert our_scores(path, lines) == pytest.approx(their_scores(path, lines), abs=1e-4)


@pytest.mark.parametrize(("order", "prune"), [(1, 0), (3, 0), (4, 2)])
def test_each_distribution_sums_to_one_and_so_do_ranges_of_it(text, tmp_path, order, prune):
    path = elocute.lm(text, tmp_path / "lm.arpa", order=order, prune=prune).path
    model = SummingModel(summing_tables_of(read_arpa(path)), CPU)
    units, history = torch.arange(len(model.units)), model.start
    for unit in (3, 4, 3, 3, UNKNOWN, 20, END, START):
        chances = model.log_probs(history, units).exp()
        assert float(chances.sum()) == pytest.approx(1, abs=1e-5)
        for low, high in ((0, len(units)), (3, 4), (5, 90), (7, 7)):
            total = model.total(history, torch.tensor([low, high]))
            assert float(total) == pytest.approx(float(chances[low:high].sum()), abs=1e-6)
        history = model.advance(history, torch.tensor(unit))


def test_a_small_case_worked_by_hand(tmp_path):
    (tmp_path / "text.txt").write_text("a b\nb\n")
    path = elocute.lm(tmp_path / "text.txt", tmp_path / "lm.arpa", order=2).path
    # Discounts are 0.5, 1 and 1.5. a, b and the end follow 1, 2 and 1 different words.
    a, b, end = (
        (count - discount) / 4 + 0.5 / 4 for count, discount in ((1, 0.5), (2, 1), (1, 0.5))
    )
    expected = (0.5 / 2 + 0.5 * a) * (0.5 / 1 + 0.5 * b) * (1 / 2 + 0.5 * end)
    assert 10 ** our_scores(path, ["a b"])[0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("order", "prune"), [(3, 0), (5, 1)])
def test_perplexity_is_that_of_kenlms_estimator(tmp_path, order, prune):
    if not shutil.which("lmplz"):
        pytest.skip("needs KenLM's lmplz on the PATH")
    train, test = (
        [x["text"] for x in entries_of(real_data(f"speechocean/{name}.jsonl"))]
        for name in ("train", "test")
    )
    (text := tmp_path / "text.txt").write_text("".join(f"{line}\n" for line in train))
    ours, theirs = (
        elocute.lm(text, tmp_path / "ours", order=order, prune=prune).path,
        tmp_path / "theirs",
    )
    flags = f"-o {order} -S 100M --discount_fallback --prune 0 0 {prune}".split()
    subprocess.run(["lmplz", *flags, "--text", text, "--arpa", theirs], check=True)
    words = sum(len(line.split()) + 1 for line in test)
    perplexities = [10 ** (-their_scores(path, test).sum() / words) for path in (ours, theirs)]
    print(perplexities)
    assert perplexities[0] == pytest.approx(perplexities[1], rel=0.002)
    assert our_scores(theirs, test) == pytest.approx(their_scores(theirs, test), abs=1e-4)


LINES = "[noise] one two\nthree, four\n"
CUE = "1\n00:00:0{},000 --> 00:00:0{},000\n{}\n\n"
ROWS = '{"id": 1, "text": "[noise] one two\\nthree, four"}\n{"id": 2, "text": ""}\n'


@pytest.mark.parametrize(
    ("name", "data"),
    [
        *((name, LINES) for name in ("a", "a.en", "a.eng", "a.tok.lc", "wiki.train.raw", "a.md")),
        ("a.txt.xz", lzma.compress(LINES.encode())),
        ("a.gz", gzip.compress(LINES.encode())),
        ("a.jsonl", ROWS),
        ("a.txt", ROWS),
        ("a.csv", 'label,sentence\n1,[noise] one two\n0,"three, four"\n'),
        ("a.parquet", None),
        ("folder/a.srt", CUE.format(1, 2, "one two") + CUE.format(3, 4, "three four")),
        ("labels.txt", "0.5\t1.5\tone two\n2.0\t3.0\tthree four\n"),
        ("folder/AA/wiki_00", LINES),
        ("folder/a.jsonl", ROWS),
    ],
    ids=lambda x: str(x)[:14],
)
def test_any_file_of_text_is_learnt_from(tmp_path, name, data):
    (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    if data is None:
        pq.write_table(pa.table({"text": LINES.splitlines()}), path)
    else:
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
    written = elocute.lm(tmp_path / name.partition("/")[0], tmp_path / "lm.arpa")
    assert written.sentences == 2
    assert read_arpa(written.path).units[3:] == ["one", "two", "three", "four"]


def test_a_table_without_a_column_of_text(tmp_path):
    (tmp_path / "a.csv").write_text("id,line\n1,one two\n")
    with pytest.raises(elocute.ElocuteError, match=r"data.columns.text=NAME; or to read whole"):
        elocute.lm(tmp_path / "a.csv", tmp_path / "lm.arpa")
    written = elocute.lm(tmp_path / "a.csv", tmp_path / "lm", settings=["data.columns.text=line"])
    assert read_arpa(written.path).units[3:] == ["one", "two"]


def test_a_file_is_read_however_it_was_saved(tmp_path):
    forms = {
        "plain": BY_HAND.encode(),
        "windows": BY_HAND.replace("\n", "\r\n").encode("utf-8-sig"),
        "spaces": BY_HAND.replace("\t", "  ").encode(),
        "gzip": gzip.compress(BY_HAND.encode()),
        "xz": lzma.compress(BY_HAND.encode()),
        "bzip2": bz2.compress(BY_HAND.encode()),
    }
    for name, data in forms.items():
        (tmp_path / name).write_bytes(data)
    assert len({tuple(our_scores(tmp_path / name, ["a b c\u00a0d"])) for name in forms}) == 1


def test_a_rounding_error_is_a_probability_of_one(tmp_path):
    (path := tmp_path / "lm.arpa").write_text(BY_HAND.replace("-0.1\t<s> a a", "1.2e-07\t<s> a a"))
    assert read_arpa(path).orders[2].log_probs.tolist() == [0, -2.5]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\data\\", "data", "no ARPA file"),
        ("A remark.", "mmap lm http://", "binary format"),
        ("\\end\\\n", "", ":25: it is cut short"),
        ("ngram 2=6", "ngram 2=4", ":20: there are more 2-grams than the 4 listed"),
        ("ngram 2=6", "ngram 2=7", "6 2-grams, and not 7"),
        ("ngram 3=2", "ngram 3=0\n" * 3000, ":104: the order is over 100"),
        (BY_HAND.partition("3-grams:")[2], "", ":23: it is cut short"),
        ("-1.9\ta b", "0.5\ta b", ":16: this is not a log-probability"),
        ("-1.9\ta b", "-1,9\ta b", ":16: this is not a log-probability"),
        ("-1.9\ta b", "nan\ta b", ":16: this is not a log-probability"),
        ("-1.9\ta b", "-1.9\ta z", ":16: 'z' is not among"),
        ("-1.9\ta b", "-1.9\tb b", "it has 'a b </s>' but not 'a b'"),
        ("-0.3\tb </s>", "-0.3\ta b", "'a b' is listed twice"),
    ],
    ids=lambda text: text[:24],
)
def test_a_broken_file_is_named(tmp_path, old, new, message):
    (path := tmp_path / "lm.arpa").write_text(BY_HAND.replace(old, new))
    with pytest.raises((elocute.ElocuteError, ValueError), match=message):
        NgramModel(tables_of(read_arpa(path)), CPU)
