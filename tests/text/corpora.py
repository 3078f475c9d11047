"""Writing and reading small corpora of text."""

import gzip

from elocute.data.formats.protobuf import delimited, varint
from elocute.text.data.labelled import ClassifyTextConfig, TextTable

TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{index}" for index in range(50))]


def read_labelled(paths):
    return TextTable(paths, ClassifyTextConfig()).texts()


def write_fleet(path, documents):
    """A document is a list of sentences, each its ids and its segs."""

    def feature_list(name, rows):
        batch = (b"".join(varint(x % 2**64) for x in row) for row in rows)
        features = b"".join(delimited(1, delimited(3, delimited(1, x))) for x in batch)
        return delimited(1, delimited(1, name) + delimited(2, features))

    with gzip.open(path, "wb") as file:
        for sentences in documents:
            ids, segs = zip(*sentences, strict=True)
            record = delimited(2, feature_list(b"txt", ids) + feature_list(b"segs", segs))
            file.write(len(record).to_bytes(4, "little") + record)
    return path
