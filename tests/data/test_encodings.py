"""Users' text in the encodings that they save it in, and our own files in UTF-8."""

import gzip
import re

import pytest

from elocute.io import text as text_files
from elocute.io.json_files import read_json
from elocute.io.text import read_lines, read_text
from elocute.runtime.errors import ElocuteError

FRENCH = "Nous avons passé l'été à Paris, près de la forêt."
RUSSIAN = "Сегодня хорошая погода, и мы идём гулять."
JAPANESE = "今日は天気がいいので、散歩に行きます。"
UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.csv"


def table(sentence, rows):
    return ["path,text", *(f"clips/{row}.wav,{sentence}" for row in range(rows))]


def lines_of(path):
    return [line for _, line in read_lines(path)]


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize(
    ("sentence", "encoding"),
    [
        *((text, encoding) for text in (FRENCH, RUSSIAN, JAPANESE) for encoding in UNICODE),
        (FRENCH, "cp1252"),
        ("Über die Straße läuft ein großer Bär.", "cp1252"),
        ("Für Jürgen gibt\u00b4s 1½ Stück Käse.", "cp1252"),
        ("¿Dónde está el niño? Mañana vendrá.", "cp1252"),
        ("the café was great \u2013 we\u2019ll be back", "cp1252"),
        (RUSSIAN, "cp1251"),
        (JAPANESE, "shift_jis"),
        ("今天天气很好", "gbk"),
        ("วันนี้อากาศดีมาก เราไปเดินเล่นกัน", "cp874"),
    ],
)
def test_an_encoding_is_read_and_named_unless_it_is_unicode(path, capsys, sentence, encoding, rows):
    lines = table(sentence, rows)
    path.write_bytes("\r\n".join(lines).encode(encoding))
    assert lines_of(path) == lines
    named = re.findall(r"m\.csv:2 is not UTF-8, so the file is read as", capsys.readouterr().err)
    assert len(named) == (0 if encoding in UNICODE else 1)


def test_english_with_one_curly_quote(path):
    lines = [*table("enter twenty one", 500), "a.wav,we\u2019ll be back"]
    path.write_bytes("\n".join(lines).encode("cp1252"))
    assert lines_of(path) == lines


@pytest.mark.parametrize(
    "line",
    [
        "é",
        "Ã© is how é is garbled",
        '<meta charset="iso-8859-1"> café',
        "C+AGE-x +ZeVnLIqe- y",
        "~{<:Ky2;S{#,NpJ)l6HK!#~}",
        "GIF89a is old",
        "\x1b[0m\x1b$B x\x1b(B é",
    ],
)
def test_utf8_that_looks_like_something_else(path, line):
    path.write_text(line, encoding="utf-8")
    assert lines_of(path) == [line]


def test_a_stray_byte_in_french_is_not_thai_and_its_line_is_named(path, capsys):
    path.write_bytes("été à Paris\n".encode() * 200 + b"l\x92eau\n")
    assert not re.search("[\u0e00-\u0e7f]", read_text(path))
    assert "m.csv:201 is not UTF-8" in capsys.readouterr().err


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_what_follows_the_sample_is_utf8_or_an_error(path, monkeypatch, pack):
    monkeypatch.setattr(text_files, "_SAMPLE_BYTES", 1000)
    start = b"plain\n" * 200
    path.write_bytes(pack(start + FRENCH.encode()))
    assert lines_of(path)[-1] == FRENCH
    path.write_bytes(pack(start + b"l\x92eau"))
    for read in (lines_of, read_text):
        with pytest.raises(ElocuteError, match=r"m\.csv:201: this is not UTF-8"):
            read(path)


def test_our_own_json_is_utf8_and_nothing_else(tmp_path):
    path = tmp_path / "labels.json"
    path.write_text('[\n"été"]', encoding="utf-8")
    assert read_json(path) == ["été"]
    path.write_text('[\n"été"]', encoding="cp1252")
    with pytest.raises(ElocuteError, match=r"labels\.json:2: this is not UTF-8"):
        read_json(path)
