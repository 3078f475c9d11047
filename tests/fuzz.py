"""A target for each parser of ours: any bytes give a result or an ElocuteError.

`test_fuzz` gives each some seeded mutations; `python -m tests.fuzz NAME [libFuzzer's flags]` runs
one under atheris, and with no name lists them.
"""

import bz2
import contextlib
import gzip
import inspect
import io
import json
import lzma
import os
import pickle
import struct
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import optuna
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
import torch

from elocute.compat.ernie.paddle import FluidFolder, read_pdparams
from elocute.compat.mlperf.model import apply_model_yaml
from elocute.compat.tfasr.flags import parser, translate
from elocute.config.draft import Draft
from elocute.data.audio import headers
from elocute.data.audio.contents import member_at
from elocute.data.audio.reading import read_audio
from elocute.data.corpus.readers.base import read_corpus
from elocute.data.corpus.readers.entries import Part, ReadOptions
from elocute.data.corpus.readers.hub_splits import parse_address
from elocute.data.corpus.readers.transcripts.cues import TranscriptFile
from elocute.data.corpus.readers.transcripts.examples import transcript_examples
from elocute.data.example import Example
from elocute.data.formats.arrow import read_rows
from elocute.data.formats.arrow_sizes import unpacked_arrow_bytes
from elocute.data.formats.protobuf import delimited, varint
from elocute.data.formats.tfrecord import bytes_example, masked_crc, write_records
from elocute.data.languages import language_code
from elocute.data.tokenizers.characters import Characters
from elocute.data.tokenizers.stored import read_tokenizer
from elocute.importers.cards import stated_license
from elocute.importers.lora import check_plain_lora
from elocute.io.json_files import read_json_object
from elocute.io.outputs import RECORD_FILE, recorded_in
from elocute.io.text import read_text
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.run.search.study import parse_search
from elocute.runtime.credentials import hide_in_text, redact
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import only_errors
from elocute.scoring.comparison import read_details
from elocute.speech.models.whisper.importer import whisper_tokenizer
from elocute.speech.search.hot_words import phrase_and_bonus
from elocute.speech.search.ngrams.scorers import read_scorer
from elocute.speech.search.ngrams.text_files import text_lines
from elocute.speech.speakers.rttm import read_rttm
from elocute.speech.synthesis.lines import lines_to_speak
from elocute.speech.synthesis.respelling import Respellings
from elocute.speech.tools.journal import Journal
from elocute.store.folder import RunFolder
from elocute.store.metrics_log import read_records
from elocute.text.bert.config_files import shape_settings
from elocute.text.bert.tensorflow import Bundle
from elocute.text.bert.tokenizer_files import find_vocabulary
from elocute.text.data.labelled import ClassifyTextConfig, TextTable
from elocute.text.data.punctuation import read_punctuated
from elocute.text.data.questions import read_questions
from elocute.text.data.sources import Phrases, read_text_file, text_files
from elocute.text.data.tagged import TagConfig, read_tagged
from elocute.text.data.wordpiece import Vocabulary, read_vocabulary
from elocute.text.tagging.spans import TagScheme
from tests.old_configs import MLPERF, TFASR
from tests.text.corpora import TOKENS, read_labelled

WORDS = Vocabulary(TOKENS, True)


def corpus(path):
    for item in read_corpus([path], ReadOptions()):
        list(item.read() if isinstance(item, Part) else ())


def among(files):
    """Reads a file's folder, once these others are in it."""

    def read(path):
        for name, content in files.items():
            path.with_name(name).write_bytes(content)
        corpus(path.parent)

    return read


def on_text(read):
    """For a parser that is given text. The other targets cover decoding, which is slow."""
    return lambda path: read(path.read_text(errors="replace"))


def transcript(path):
    file = TranscriptFile(path, path.read_text(errors="replace"), ReadOptions())
    for entry in transcript_examples(file, str(path.with_name("a.wav"))):
        if isinstance(entry, Example):
            assert entry.offset >= 0
            assert entry.duration is None or entry.duration > 0
            entry.text.encode()


def audio_headers(path):
    data = path.read_bytes()
    headers.flac_outline(data)
    headers.mp3_size_is_as_listed(io.BytesIO(data), len(data))
    headers.is_chained_ogg(io.BytesIO(data))


def tar_of(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        end = archive.offset + 2 * tarfile.BLOCKSIZE
    return packed.getvalue()[:end]


def arrow_stream():
    table, packed = pa.table({"text": ["hi" * 50]}), io.BytesIO()
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(packed, table.schema, options=options) as stream:
        stream.write(table)
    return packed.getvalue()


def pretraining(path):
    for file in text_files([path]):
        list(read_text_file(file, WORDS, Phrases(None, WORDS), 2))


def in_a_record(read):
    """With its checksums made right, so that the damage reaches the parser."""
    return lambda path: (write_records(path, [path.read_bytes()]), read(path))


def fleet(path):
    data = path.read_bytes()
    path.write_bytes(gzip.compress(len(data).to_bytes(4, "little") + data))
    pretraining(path)


def table_block(entries):
    rows = (b"\0" + varint(len(key)) + varint(len(x)) + key + x for key, x in entries.items())
    return b"".join(rows) + struct.pack("<II", 0, 1) + b"\0"


def tensorflow(path):
    block = path.read_bytes() or b"\0"
    index = table_block({b"z": b"\0" + varint(len(block) - 1)})
    summed = b"".join(x + struct.pack("<I", masked_crc(x)) for x in (block, index))
    footer = (b"\0\0" + varint(len(block) + 4) + varint(len(index) - 1)).ljust(40, b"\0")
    path.write_bytes(summed + footer + bytes.fromhex("57fb808b247547db"))
    path.with_suffix(".data-00000-of-00001").write_bytes(bytes(8))
    with contextlib.suppress(FileNotFoundError):  # another shard, which the command reports
        dict(Bundle(path.with_suffix("")))


def mlperf_yaml(path):
    apply_model_yaml(draft := draft_of("rnnt-mlperf"), path)
    build_config(draft)


def tfasr_yaml(path):
    translate(parser().parse_args(["--config", str(path)]), draft := Draft(), [])
    build_config(draft)


def parquet_file():
    pq.write_table(pa.table({"text": ["hi", "ho"]}), packed := io.BytesIO(), store_schema=False)
    return packed.getvalue()


def tag_scheme(text):
    TagScheme(sorted(set(text.split()))).spans(text.split())


def whispers_tokenizer(path):
    tokenizer = whisper_tokenizer("a", read_json_object(path), 4 + 1501 + 3, {})
    tokenizer.decode(tokenizer.encode("a"))


def integers(*values):
    return delimited(3, delimited(1, b"".join(map(varint, values))))


def entries(**features):
    return b"".join(
        delimited(1, delimited(1, key.encode()) + delimited(2, x)) for key, x in features.items()
    )


BERT = {
    key: integers(1, 1) for key in "input_ids input_mask segment_ids next_sentence_labels".split()
}
BERT |= {f"masked_lm_{key}": integers(1) for key in ("positions", "ids", "weights")}
CUT = {"recording": {"sources": [{"type": "file", "source": "a.wav"}]}, "start": 1}
CUT["supervisions"] = [{"start": 0, "duration": 1, "text": "hi"}]
ITEM = {"files": [{"fname": "a.wav"}], "transcript": "hi", "original_duration": 1}
TENSOR = b"\x08\x01\x12\x04\x12\x02\x08\x02\x28\x08\x35" + struct.pack("<I", masked_crc(bytes(8)))
SEGMENT = {"start": 0, "end": 1, "text": "hi", "speaker": "a"}
RECORDING = {"path": "a.wav", "segments": [SEGMENT]}
REGION = {"start": 0, "end": 1, "channel": 0, "labels": ["Speaker 1"]}
RESULTS = [{"from_name": "l", "value": REGION}, {"from_name": "t", "value": SEGMENT}]
TASK = {"annotations": [{"result": RESULTS}], "data": {"audio": "/data/upload/1/a.wav"}}
MINIMAL_TASK = {"audio": "a.wav", "text": "hi", "l": [REGION], "annotation_id": 1, "lead_time": 1}
WHISPER_SPECIALS = "endoftext startoftranscript translate notimestamps".split()
WHISPER_TOKENIZER = {
    "model": {"vocab": {"a": 0, "\u0120": 1, "\u0120a": 2}, "merges": ["\u0120 a"]},
    "added_tokens": [{"id": i, "content": f"<|{x}|>"} for i, x in enumerate(WHISPER_SPECIALS, 3)],
}
BERT_SIZES = """vocab_size hidden_size num_hidden_layers num_attention_heads intermediate_size
max_position_embeddings type_vocab_size""".split()
ELAN = (
    '<ANNOTATION_DOCUMENT xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" VERSION="3.0" '
    'xsi:noNamespaceSchemaLocation="a"><TIME_ORDER><TIME_SLOT TIME_SLOT_ID="ts1" TIME_VALUE="0"/>'
    '<TIME_SLOT TIME_SLOT_ID="ts2" TIME_VALUE="900"/></TIME_ORDER><TIER TIER_ID="a"><ANNOTATION>'
    '<ALIGNABLE_ANNOTATION ANNOTATION_ID="a1" TIME_SLOT_REF1="ts1" TIME_SLOT_REF2="ts2">'
    "<ANNOTATION_VALUE>hi</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER>"
    "</ANNOTATION_DOCUMENT>"
)
TRANSCRIPTS = {
    "elan": ELAN,
    "ttml": '<tt xmlns="http://www.w3.org/ns/ttml"><body><div>'
    '<p begin="00:00:00.000" end="00:00:01.000">hi</p></div></body></tt>',
    "sami": "<SAMI><BODY><SYNC Start=0><P>hi</P></SYNC></BODY></SAMI>",
    "youtube": '{"events": [{"tStartMs": 0, "dDurationMs": 900, "segs": [{"utf8": "hi"}]}]}',
    "segment_tsv": 'start\tend\ttext\n0\t1 000\t"hi\nho"\n',
    "rolling": "WEBVTT\n\n0:00 --> 0:01\n<v A>a<0:00.5> b\n\n"
    "0:01 --> 0:02\na b\n>> BO: <u>c</u> (d)\n",
    "sbv": "0:00:00.000,0:00:01.000\nhi\n",
    "ass": "[Script Info]\n[Events]\nDialogue: 0,0:00:00.00,0:00:01.00,D,A,0,0,0,,{\\k2}a\\Nb\n",
    "textgrid": 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n1\n<exists>\n1\n'
    '"IntervalTier"\n"a"\n0\n1\n1\n0\n1\n"hi"\n',
    "audacity": "0.000\t1.000\thi\n\\\t1.0\t2.0\n1\t2\tho\n",
    "console": "Detected\n[00:00.000 --> 00:01.000]  hi\n[1.0s -> 2.0s] ho\n",
    "stamped": "[00:00.50] Ann: hi\nBo  0:01\nho\n",
    "dialogue": "Ann: hi [00:01]\nBo: ho\n",
    "timit": "0 16000 hi\n",
    "stm": ";; a\na 1 ann 0.0 1.0 <o> { a / @ } (uh)\na B bo 1.0 2.0 hi\n",
    "ctm": "a 1 0.0 0.5 hi 0.9\na 1 0.5 0.5 ho 0.9 lex bo\n",
    "chat": "@Begin\n@Languages:\teng\n*MOT:\t<a b> [/] &-um c [x 2] xxx . \x150_900\x15\n",
    "segments": json.dumps({"text": "hi", "segments": [SEGMENT], "language": "en"}),
    "words": '{"words": [{"word": "1"}, {"word": "a", "timestamp": [0, 1]}]}',
    "segment_table": 'start,end,text\n0,1000,"hi"\n',
}
# Each one's file name, a good sample, and how it is read.
TARGETS = {
    "lines": (
        "m.jsonl",
        f'{{"path": "a.wav", "text": "hi", "offset": 1}}\n{json.dumps(CUT)}',
        corpus,
    ),
    "array": ("m.json", json.dumps([ITEM, ITEM]), corpus),
    "table": ("m.csv", 'path,text,start,end\na.wav,"hi, you",1,2\n', corpus),
    "wrapped": ("m.json", json.dumps({"audios": [RECORDING]}, indent=1), corpus),
    "nested": (
        "m.jsonl",
        '{"audio": {"path": "a.wav", "end": "1"}, "text": ["hi"], "lang": "de"}',
        corpus,
    ),
    "label_studio": ("m.json", json.dumps([TASK]), corpus),
    "label_studio_minimal": ("m.json", json.dumps([MINIMAL_TASK]), corpus),
    "ljspeech": ("m.csv", 'a|"Hi, 1"|hi one\n', corpus),
    "librispeech": ("a.trans.txt", "a HI\n", among({})),
    "kaldi": ("segments", "u r 0.5 1.5\n", among({"wav.scp": b"r a.wav", "text": b"u hi"})),
    "kaldi_scp": ("wav.scp", "u a.wav:0\n", among({"text": b"u hi"})),
    "tar": ("s.tar", tar_of({"a.wav": b"RIFF", "a.json": b'{"text": "hi"}'}), corpus),
    "nemo_tarred": (
        "tarred_audio_manifest.json",
        '{"audio_filepath": "a.wav", "text": "hi", "offset": 1, "shard_id": 0}',
        among({"audio_0.tar": tar_of({"a.wav": b"RIFF"})}),
    ),
    "shar": (
        "cuts.0.jsonl",
        json.dumps(CUT | {"id": "a"}),
        among({"recording.0.tar": tar_of({"a.wav": b"RIFF"})}),
    ),
    **{name: ("a.txt", sample, transcript) for name, sample in TRANSCRIPTS.items()},
    "rttm": ("a.rttm", "SPEAKER a 1 0.5 1.25 <NA> <NA> ann <NA> <NA>\n", read_rttm),
    "nist": ("all.stm", TRANSCRIPTS["stm"], corpus),
    "audio_headers": ("a", b"ID3\4\0\0\0\0\0\0\xff\xfb\0\0Xing\0\0\0\3" + bytes(40), audio_headers),
    "telephone": ("b.vox", bytes(range(64)), lambda x: read_audio(str(x), 8000, 0.001)),
    "member": ("a", "s.tar#z512+4/a.wav", on_text(member_at)),
    "arrow_sizes": (
        "a",
        arrow_stream(),
        lambda x: unpacked_arrow_bytes(pa.py_buffer(x.read_bytes())),
    ),
    "hub_address": ("a", "datasets://a/b@refs/pr/1/en/train+test", on_text(parse_address)),
    "lora_config": (
        "adapter_config.json",
        '{"peft_type": "LORA", "r": 8, "init_lora_weights": true}',
        lambda x: check_plain_lora("a", read_json_object(x)),
    ),
    "language": ("a", "en_GB.UTF-8", on_text(language_code)),
    "hot_word": ("a", "marie curie :3.5", on_text(lambda x: phrase_and_bonus(x, 1))),
    "sounds_like": ("a.csv", 'Siobhan,"shivawn"\n', Respellings),
    "lm_text": ("t", '{"text": "a b"}\n', lambda x: list(text_lines(x, ReadOptions()) or ())),
    "card": ("README.md", "---\nlicense: mit\n---\n", lambda x: stated_license(x.parent)),
    "characters": ("t.json", Characters("ab ").to_bytes(), read_tokenizer),
    "details": (
        "d.jsonl",
        '{"origin": "a", "reference": "b", "label": "c", "input": "d"}',
        read_details,
    ),
    "metrics": ("m.jsonl", '{"step": 1, "job": "trainer", "loss": 0.5}\n', read_records),
    "journal": (
        "m.journal",
        '{"version": 2, "job": "j"}\n{"entries": [], "finished": ["a"], "cut_to": {"a": 1}}\n',
        lambda x: Journal(x, "j"),
    ),
    "scores": (
        "t.tsv",
        "text\tscore\na\t901.5\nb\t1,200\n",
        lambda x: TextTable([x], ClassifyTextConfig()).texts("score"),
    ),
    "subtitles": (
        "a.srt",
        "1\n00:00:01,000 --> 00:00:02,000\n<i>hi</i>\n",
        corpus,
    ),
    "labelled": ("t.tsv", 'text\tlabel\n"hi"\t1\n', lambda x: read_labelled([x])),
    "several_labels": (
        "t.jsonl",
        '{"text": "a", "text_pair": "b", "labels": ["x", 1]}',
        lambda x: TextTable([x], ClassifyTextConfig()).texts("multi_label", pairs=True),
    ),
    "conll": (
        "t.conll",
        "# id = 1\nin\tO\nRome\tB-X\n\na\tO\n",
        lambda x: read_tagged([x], TagConfig()),
    ),
    "tag_lists": (
        "t.jsonl",
        '{"tokens": ["a", 1], "tags": ["O", 0]}',
        lambda x: read_tagged([x], TagConfig(labels=["O"])),
    ),
    "prose": ("t.txt", 'He said , "Go!" Why?\n\nU.S. (1)', lambda x: read_punctuated([x])),
    "squad": (
        "q.json",
        '{"data": [{"paragraphs": [{"context": "a b", "qas": [{"question": "?", "answers": '
        '[{"text": "b", "answer_start": 2}]}]}]}]}',
        lambda x: read_questions([x]),
    ),
    "vocabulary": (
        "v.txt",
        "".join(f"{x}\t{i}\n" for i, x in enumerate(TOKENS[:7])),
        lambda x: read_vocabulary(x, True),
    ),
    "speech_records": (
        "a.tfrecord",
        bytes_example({"path": b"a", "audio": b"RIFF", "transcript": b"hi"}),
        in_a_record(corpus),
    ),
    "bert_records": ("a.tfrecord", delimited(1, entries(**BERT)), in_a_record(pretraining)),
    "fleet": (
        "part",
        delimited(2, entries(txt=delimited(1, integers(5, 6)), segs=delimited(1, integers(0, 1)))),
        fleet,
    ),
    "ernie": ("a.txt", "2 7 3;0 0 0;0 1 2;-1 0 -1;1\n", pretraining),
    "tensorflow": ("a.index", table_block({b"": b"\x08\x01", b"x": TENSOR}), tensorflow),
    "pdparams": ("a.pdparams", pickle.dumps({"x": np.ones((1, 2), np.float32)}), read_pdparams),
    "fluid": (
        "x",
        struct.pack("<IQIi", 0, 0, 0, 4) + b"\x08\x05\x10\x02" + bytes(8),
        lambda x: FluidFolder(x.parent)["x"],
    ),
    "config": (
        "c.yaml",
        "extends: conformer-tiny\noptim: &a {lr: 1e-3}\ndata:\n  train: [a]\n",
        lambda x: build_config(draft_of(x)),
    ),
    "lingvo": (
        "params.txt",
        "train.max_steps : 5\nmodel : 'a\\'b'\ninput.file_pattern : 'a.json'\n",
        lambda x: build_config(draft_of(x)),
    ),
    "arpa": (
        "lm.arpa",
        "\\data\\\nngram 1=2\nngram 2=1\n\\1-grams:\n-1 <s> -1\n-1 a\n"
        "\\2-grams:\n-1 <s> a\n\\end\\\n",
        lambda x: read_scorer(x, Characters("ab "), torch.device("cpu")),
    ),
    "gzip": ("a.gz", gzip.compress(b"hi\n" * 9, mtime=0), read_text),
    "xz": ("a.xz", lzma.compress(b"hi\n" * 9), read_text),
    "bzip2": ("a.bz2", bz2.compress(b"hi\n" * 9), read_text),
    "tag_scheme": ("a", "B-X M-X E-X O U-Y X-B", on_text(tag_scheme)),
    "credentials": (
        "a",
        "at https://ann:pw@example.org:1/a?sig=b#c",
        on_text(lambda x: (redact(x), hide_in_text(x))),
    ),
    "override": ("a", "data.train=[a, {b: 1}]", on_text(lambda x: draft_of({}, [x]))),
    "search": ("a", "optim.lr=log:1e-4..1", on_text(lambda x: parse_search(optuna, x))),
    "lines_to_speak": ("a", "Hi, Dr. Wu. Go!", on_text(lambda x: lines_to_speak([x]))),
    "outputs": (
        RECORD_FILE,
        '{"version": 1, "file": "a", "sha256": "b"}\n',
        lambda x: recorded_in(x.parent),
    ),
    "run": (
        "run.json",
        '{"version": 1, "jobs": [{}]}',
        lambda x: RunFolder(x.parent).jobs(),
    ),
    "whisper_tokenizer": ("t.json", json.dumps(WHISPER_TOKENIZER), whispers_tokenizer),
    "bert_config": ("config.json", json.dumps(dict.fromkeys(BERT_SIZES, 8)), shape_settings),
    "bert_tokenizer": (
        "vocab.txt",
        "\n".join(TOKENS[:7]),
        lambda x: find_vocabulary(x.parent, is_hugging_face=True),
    ),
    "mlperf_yaml": ("m.yaml", MLPERF, mlperf_yaml),
    "tfasr_yaml": ("c.yml", TFASR, tfasr_yaml),
    # It is last, since pyarrow itself aborts on a column whose size statistics are damaged.
    "parquet": ("a.parquet", parquet_file(), lambda x: list(read_rows(x))),
}


def sample_of(name):
    sample = TARGETS[name][1]
    return sample.encode() if isinstance(sample, str) else sample


def accepts(name, data, folder):
    file_name, _, read = TARGETS[name]
    if not (folder / "a.wav").exists():
        soundfile.write(folder / "a.wav", np.zeros(16_000), 16_000)
    (folder / file_name).write_bytes(data)
    try:
        with only_errors():
            read(folder / file_name)
    except ElocuteError:
        return False
    return True


def instrument():
    import atheris

    for module_name, module in list(sys.modules.items()):
        for owner in (module, *vars(module).values()) if module_name.startswith("elocute.") else ():
            for value in vars(owner).values() if owner is module or inspect.isclass(owner) else ():
                if inspect.isfunction(value) and value.__module__ == module_name:
                    atheris.instrument_func(value)


def fuzz(name, flags):
    import atheris

    folder = Path(tempfile.mkdtemp())
    os.environ["ELOCUTE_CACHE"] = str(folder / "cache")
    for subfolder in ("seeds", "files"):
        (folder / subfolder).mkdir()
    (folder / "seeds/sample").write_bytes(sample_of(name))
    assert accepts(name, sample_of(name), folder / "files")  # it imports the readers, too
    instrument()

    def try_one(data):
        accepts(name, data, folder / "files")

    atheris.Setup([name, str(folder / "seeds"), f"-artifact_prefix={folder}/", *flags], try_one)
    atheris.Fuzz()


if __name__ == "__main__":
    fuzz(sys.argv[1], sys.argv[2:]) if sys.argv[1:] else print(*TARGETS)
