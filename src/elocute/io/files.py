"""The old home of these names. Import them from their own modules."""

# ruff: noqa: F401
from elocute.io.json_files import read_json, read_json_object, read_stored, shaped
from elocute.io.outputs import note_reads, watching_reads
from elocute.io.paths import expand_home, expand_pattern
from elocute.io.text import (
    MAX_LINE_CHARACTERS,
    decode_text,
    is_text,
    read_blocks,
    read_lines,
    read_text,
)
from elocute.io.writing import (
    appearing_whole,
    naming,
    sync_files,
    sync_folder,
    write_atomically,
    write_lines,
    write_synced,
)
