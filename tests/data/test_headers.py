"""A table's header is split as its rows are."""

import pytest

from elocute.data.formats.tables import read_table


@pytest.mark.parametrize("separator", ",;|")
def test_a_quoted_separator_in_a_header_shifts_no_column(tmp_path, separator):
    table = '"Date, time",text,label,source\n2024,good film,pos,web\n'
    (tmp_path / "t.csv").write_text(table.replace(",", separator))
    ((_, row),) = read_table(tmp_path / "t.csv", [["text"], ["label"]], ["source"], "")
    assert (row["text"], row["label"], row["source"]) == ("good film", "pos", "web")


@pytest.mark.parametrize("title", ["", 'A "title\n', '"An open quote\n'])
def test_a_header_cell_may_hold_a_line_break(tmp_path, title):
    (tmp_path / "t.csv").write_text(f'{title}id,"Date\ntime",text,label\n1,2024,good film,pos\n')
    ((_, row),) = read_table(tmp_path / "t.csv", [["text"], ["label"]], [], "")
    assert row == {"id": "1", "date_time": "2024", "text": "good film", "label": "pos"}
