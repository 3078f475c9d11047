"""From files to masked rows."""

import gzip
import json
from collections import Counter

import numpy as np
import pytest

from elocute.data.formats.tfrecord import parse_example, read_records
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.runtime.errors import ElocuteError
from elocute.text.data.sources import text_files
from elocute.text.data.wordpiece import Vocabulary, read_vocabulary, train_vocabulary
from elocute.text.pretraining.corpus import WORD, TextCorpus
from elocute.text.pretraining.masking import ORDERS, RowMaker
from tests.corpora import real_data
from tests.text.corpora import TOKENS, write_fleet

WORDS = Vocabulary([*TOKENS, "##x"], lowercase=True)


def prepared(path, *settings, vocabulary=WORDS):
    config = build_config(draft_of("bert-tiny", ["model.bert.types=4", *settings])).task
    corpus = TextCorpus(text_files([path]), config.row_format, vocabulary)
    return corpus, RowMaker(corpus)


def unmasked(row):
    ids = row.ids.copy()
    ids[row.target_positions] = row.targets
    return ids.tolist()


@pytest.fixture
def counting(tmp_path):
    """Two documents, of the words 0 to 23 and 24 to 47, in sentences of four."""
    sentences = [" ".join(f"w{i}" for i in range(start, start + 4)) for start in range(0, 48, 4)]
    (tmp_path / "a.txt").write_text("\n".join([*sentences[:6], "", *sentences[6:]]))
    return tmp_path / "a.txt"


def test_a_vocabulary_is_repeatable_and_covers_chinese(text_file):
    texts = [*text_file.read_text().splitlines(), "哈尔滨是黑龙江的省会。Émile's 2nd"]
    first, second = (train_vocabulary(order, 90, True) for order in (texts, texts[::-1]))
    assert first.tokens == second.tokens
    assert len(first) == 90
    assert [first.tokens[x] for x in first.encode("The 黑龙江")] == ["the", "黑", "龙", "江"]
    assert first.unknown not in first.encode(" ".join(texts))
    assert first.mask not in first.encode("[MASK]")


def test_berts_records_read_as_tensorflow_reads_them():
    folder = real_data("formats/bert-tfrecords")
    expected = [json.loads(line) for line in (folder / "expected.jsonl").read_text().splitlines()]
    assert [parse_example(x.data) for x in read_records(folder / "pretrain.tfrecord")] == expected
    vocabulary = read_vocabulary(real_data("formats/tf-bert/vocab.txt"), True)
    _, maker = prepared(folder / "pretrain.tfrecord", vocabulary=vocabulary)
    for index, record in enumerate(expected):
        row, ids, length = maker.row(0, 0, index), record["input_ids"], sum(record["input_mask"])
        for place, id_ in zip(record["masked_lm_positions"], record["masked_lm_ids"], strict=True):
            ids[place] = id_ or ids[place]
        assert (unmasked(row), row.types.tolist()) == (ids[:length], record["segment_ids"][:length])
        assert [row.label] == record["next_sentence_labels"]


def test_a_flipped_bit_in_a_record_is_found(tmp_path):
    data = real_data("formats/bert-tfrecords/pretrain.tfrecord").read_bytes()
    for at in range(0, len(data), 211):
        (tmp_path / "a.tfrecord").write_bytes(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
        with pytest.raises(ElocuteError, match="damaged"):
            list(read_records(tmp_path / "a.tfrecord"))


def test_fleets_format(tmp_path):
    path = write_fleet(
        tmp_path / "part", [[([5, 6, 7, 8, 9, 10, 11], [0, 6, 9, 9, -1, 16, 16]), ([12], [16])]]
    )
    chunk = prepared(path)[0][0]
    assert chunk.tokens["id"].tolist() == list(range(5, 13))
    assert (chunk.tokens["flags"] & WORD).tolist() == [1, 1, 1, 0, 0, 1, 0, 1]
    with pytest.raises(ElocuteError, match="record 1 has the token id 99"):
        prepared(write_fleet(tmp_path / "other", [[([99], [0])]]))
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(ElocuteError, match="is damaged"):
        prepared(path)


def test_ernie_1s_format(tmp_path):
    line = "2 7 8 9 3 11 12 3;0 0 0 0 0 1 1 1;0 1 2 3 4 5 6 7;-1 0 1 0 -1 0 1 -1;"
    (tmp_path / "a.gz").write_bytes(gzip.compress(f"{line}1\n{line}0\n".encode()))
    (tmp_path / "list").write_text("./a.gz\t1.1\n")
    _, maker = prepared(tmp_path / "list", "pretrain.masking=token")
    assert [maker.row(0, 0, index).label for index in (0, 1)] == [0, 1]
    assert {tuple(maker.row(0, epoch, 0).target_positions) for epoch in range(40)} == {
        (1, 2),
        (3,),
        (5, 6),
    }
    (tmp_path / "a.gz").write_bytes(gzip.compress(f"{line}1\n{line[2:]}1\n".encode()))
    with pytest.raises(ElocuteError, match=r"a\.gz:2: write ids;types"):
        prepared(tmp_path / "list")


@pytest.mark.parametrize("masking", ["token", "word", "span"])
def test_masks_have_their_fractions_and_keep_units_whole(tmp_path, masking):
    (tmp_path / "a.txt").write_text("w1x w2 w3 w4xx w5 w6 w7 " * 12)
    (tmp_path / "phrases").write_text("W5 w6\nw2 w4\n")
    settings = (f"pretrain.masking={masking}", f"pretrain.phrases={tmp_path / 'phrases'}")
    _, maker = prepared(tmp_path / "a.txt", *settings)
    rows = [maker.row(0, epoch, 0) for epoch in range(300)]
    assert len({tuple(row.target_positions) for row in rows}) > 290
    assert maker.row(0, 7, 0).ids.tolist() == rows[7].ids.tolist()
    shown = np.concatenate([row.ids[row.target_positions] for row in rows])
    targets = np.concatenate([row.targets for row in rows])
    assert len(targets) / (300 * 120) == pytest.approx(0.15, abs=0.005)
    assert ((shown == WORDS.mask).mean(), (shown == targets).mean()) == pytest.approx(
        (0.8, 0.1), abs=0.02
    )
    assert targets.min() >= 5

    def together(first):
        pairs = [
            place + 1 in row.target_positions
            for row in rows
            for place in row.target_positions
            if unmasked(row)[place] == 5 + first
        ]
        return np.mean(pairs)

    assert (together(1) == together(5) == 1) == (masking != "token")
    assert (together(2) > 0.35) == (masking == "span")


def test_the_next_sentence_is_true_half_the_time(counting):
    _, maker = prepared(counting)
    rows = [maker.row(0, epoch, 0) for epoch in range(200)]
    assert np.mean([row.label for row in rows]) == pytest.approx(0.5, abs=0.1)
    for row in rows:
        second = np.array(unmasked(row))[row.types == 1][:-1] - 5
        assert (second[0] % 4, second.min() >= 24) == (0, row.label)
        assert row.label or [x - 5 for x in unmasked(row) if x >= 5] == list(range(24))


def test_reordering_has_33_even_classes(counting):
    _, maker = prepared(counting, "pretrain.sentence_task=reorder")
    rows = [maker.row(0, epoch, 0) for epoch in range(1000)]
    assert set(counts := Counter(row.label for row in rows)) == set(range(33))
    assert max(counts.values()) < 55
    assert [ORDERS[x] for x in (0, 2, 3, 9, 32)] == [
        (0,),
        (1, 0),
        (0, 1, 2),
        (0, 1, 2, 3),
        (3, 2, 1, 0),
    ]
    for row in rows[:100]:
        firsts = [
            np.array(unmasked(row))[1:][row.types[1:] == slot][0]
            for slot in range(row.types.max() + 1)
        ]
        assert tuple(np.argsort(np.argsort(firsts))) == ORDERS[row.label]


def test_nothing_is_lost_to_chunking_and_text_is_tokenised_once(tmp_path, capsys):
    lines = [" ".join(f"w{(n + i) % 50}" for i in range(n)) for n in (3, 40, 1, 13, 14, 5, 5, 5)]
    (tmp_path / "a.txt").write_text("\n".join(lines))
    corpus, maker = prepared(tmp_path / "a.txt", "data.max_length=16")
    assert [x for index in range(len(corpus)) for x in corpus[index].tokens["id"]] == WORDS.encode(
        " ".join(lines)
    )
    assert (
        max(len(maker.row(0, epoch, i).ids) for i in range(len(corpus)) for epoch in range(20))
        == 16
    )
    prepared(tmp_path / "a.txt", "data.max_length=16")
    assert capsys.readouterr().err.count("Tokenising") == 1
