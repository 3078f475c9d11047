import random

import pytest

from tests.fuzz import TARGETS, accepts, sample_of

FRAGMENTS = [
    *(bytes([x]) for x in b"\0\x01\x08\x0a\x12\x80\xff\"'[]{}:,;-*&\t "),
    b"",
    b"9" * 25,
    b"[1]",
    b"{a: 1}",
    b"null",
    b"1e999",
]

# Each of their rounds opens a corpus, and so takes long. `make fuzz` gives them their due.
BRIEFLY = """wrapped nested label_studio label_studio_minimal ljspeech librispeech kaldi_scp tar
nemo_tarred shar nist sounds_like lm_text details scores lora_config parquet search
bert_tokenizer gzip xz bzip2""".split()


def test_a_parquet_column_whose_name_is_not_text(tmp_path):
    assert not accepts("parquet", sample_of("parquet").replace(b"text", b"\xf4ext"), tmp_path)


@pytest.mark.parametrize("name", TARGETS)
def test_damage_gives_a_result_or_a_plain_error(tmp_path, name):
    draw, sample = random.Random(0), sample_of(name)
    assert accepts(name, sample, tmp_path)
    for _ in range(20 if name in BRIEFLY else 150):
        data = bytearray(sample)
        for _ in range(draw.randint(1, 2)):
            at = draw.randrange(len(data))
            data[at : at + draw.choice([0, 1, 1, 4])] = draw.choice(FRAGMENTS)
        accepts(name, bytes(data), tmp_path)
