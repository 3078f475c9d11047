"""TensorFlowASR's TFRecords. One pass finds where each recording lies, and it is read there."""

import functools
import os
from pathlib import Path

from elocute.data.audio.listing import is_recording
from elocute.data.cache.contents import DEFLATED, PLAIN
from elocute.data.cache.members import Member
from elocute.data.corpus.readers.base import CorpusPath, Reader
from elocute.data.corpus.readers.entries import Entries, Part, Parts
from elocute.data.corpus.watching import watch
from elocute.data.example import Example, Problem, clean_text
from elocute.data.formats.tfrecord import is_tfrecord, parse_example, read_records
from elocute.runtime.errors import ElocuteError


def _read_shard(path: Path) -> Entries:
    watch(path)
    for record in read_records(path):
        try:
            features = parse_example(record.data)
            if "indices" in features and "transcript" not in features:
                raise ElocuteError(
                    f"{path} holds token ids and no text, as TensorFlowASR wrote from v0.7.1 on; "
                    "use the TSV that it was made from"
                )
            (name,), (sound,), (text,) = (features[k] for k in ("path", "audio", "transcript"))
            start = record.start + record.data.index(sound)
            packing = DEFLATED if record.is_compressed else PLAIN
            audio = Member(str(path.absolute()), start, len(sound), os.fsdecode(name), packing)
            yield Example(audio.path, clean_text(text.decode()), record.origin)
        except (ValueError, KeyError, TypeError, AttributeError):
            yield Problem(record.origin, "it should hold `path`, `audio` and `transcript` as bytes")


class TfrecordReader(Reader):
    """Each record holds `path`, `audio` and `transcript`."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        return not (corpus.is_folder or is_recording(corpus.path)) and is_tfrecord(corpus.path)

    def read(self, corpus: CorpusPath) -> Parts:
        yield Part(functools.partial(_read_shard, corpus.path))
