"""Every corpus format gives the same examples, and names what is wrong with a bad one."""

import csv
import gzip
import io
import json
import random
import shutil
import tarfile
import zlib

import numpy as np
import pytest
import soundfile

from elocute.compat.tfasr.shards import write_tfrecords
from elocute.data.audio.reading import read_audio
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.corpus import Corpus
from elocute.data.formats.tfrecord import bytes_example, masked_crc, parse_example, read_records
from elocute.runtime.errors import ElocuteError
from tests.corpora import real_data, sing, write_manifest

RATE = 16_000


def heard(path, **options):
    corpus = Corpus([path], AudioDataConfig(**options))
    return sorted(
        (x.text, read_audio(x.audio, RATE, x.offset, x.duration).tobytes()) for x in corpus
    )


def lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{row}\n" for row in rows))
    return path


def joined(folder, clips):
    """One recording of them all, and each one's span."""
    samples = [soundfile.read(path, dtype="int16")[0] for path, _ in clips]
    samples = [np.pad(x, (0, -len(x) % 16)) for x in samples]
    soundfile.write(folder / "all.flac", np.concatenate(samples), RATE)
    ends = np.cumsum([len(x) for x in samples]) / RATE
    return [
        (end - len(x) / RATE, end, text)
        for x, end, (_, text) in zip(samples, ends, clips, strict=True)
    ]


def nemo(folder, clips):
    return write_manifest(
        folder / "m.json", [{"audio_filepath": str(p), "text": t} for p, t in clips]
    )


def mlperf(folder, clips):
    items = [
        {
            "files": [{"fname": "fast.wav"}, {"fname": str(p)}],
            "original_duration": 1,
            "transcript": t,
        }
        for p, t in clips
    ]
    return lines(folder / "m.json", [json.dumps(items, indent=1)])


def common_voice(folder, clips):
    (folder / "clips").mkdir()
    rows = [
        f"c\t{shutil.copy(path, folder / 'clips') and path.name}\t{text}\t2\t"
        for path, text in clips
    ]
    return lines(folder / "train.tsv", ["client_id\tpath\tsentence\tup_votes\tage", *rows])


def spreadsheet(folder, clips):
    text = io.StringIO()
    rows = [["My corpus"], [], ["Transcript", "Duration", "File Name", ""]]
    csv.writer(text, delimiter=";").writerows(
        rows + [[t, "1,5", p, ""] for p, t in clips] + [[""] * 4]
    )
    (folder / "m.csv").write_bytes(text.getvalue().encode("utf-16"))
    return folder / "m.csv"


def kaldi_segments(folder, clips):
    spans = list(enumerate(joined(folder, clips)))
    lines(folder / "segments", [f"u{i} rec {start:.3f} {end:.3f}" for i, (start, end, _) in spans])
    lines(folder / "text", [f"u{i} {text}" for i, (_, _, text) in spans])
    return lines(folder / "wav.scp", ["rec all.flac"]).parent


def kaldi_archive(folder, clips):
    with (folder / "a.ark").open("wb") as file:
        places = [
            (file.write(b"key "), file.tell(), file.write(path.read_bytes()))[1]
            for path, _ in clips
        ]
    lines(folder / "text", [f"u{i} {text}" for i, (_, text) in enumerate(clips)])
    return lines(folder / "wav.scp", [f"u{i} a.ark:{place}" for i, place in enumerate(places)])


def lhotse(folder, clips):
    spans = joined(folder, clips)
    recording = {"sources": [{"type": "file", "source": "all.flac"}], "duration": spans[-1][1]}
    shift = spans[1][0]
    cuts = [
        {
            "start": start,
            "recording": recording,
            "supervisions": [
                {"start": a - start, "duration": b - a, "text": text} for a, b, text in supervised
            ],
        }
        for start, supervised in ((0, spans[:1]), (shift, spans[1:]))
    ]
    return write_manifest(folder / "cuts.jsonl", cuts)


def librispeech(folder, clips):
    lines(folder / "19/7/19-7.trans.txt", [f"19-7-{i} {text}" for i, (_, text) in enumerate(clips)])
    for index, (path, _) in enumerate(clips):
        soundfile.write(
            folder / f"19/7/19-7-{index}.flac", soundfile.read(path, dtype="int16")[0], RATE
        )
    return folder


def text_beside(folder, clips):
    for path, text in clips:
        shutil.copy(path, lines(folder / "sub" / f"{path.stem}.txt", [text]).parent)
    (folder / "._junk.wav").write_text("macOS")
    return folder


def subtitles(folder, clips):
    def clock(seconds):
        return f"00:00:{seconds:06.3f}".replace(".", ",")

    cues = (
        f"{i}\n{clock(a)} --> {clock(b)}\n<i>{t}</i>\n"
        for i, (a, b, t) in enumerate(joined(folder, clips))
    )
    return lines(folder / "all.srt", cues).parent


def tar_shards(folder, clips, suffix="tar"):
    files = sorted((text_beside(folder, clips) / "sub").iterdir())
    for number, some in enumerate((files[:2], files[2:])):
        with tarfile.open(
            folder / f"s-{number:02d}.{suffix}", "w:gz" if "gz" in suffix else "w"
        ) as shard:
            for file in some:
                shard.add(file, file.name)
    shutil.rmtree(folder / "sub")
    return folder / f"s-{{00..01}}.{suffix}"


def gzipped_shards(folder, clips):
    return tar_shards(folder, clips, "tar.gz").parent


def tfrecords(folder, clips):
    write_tfrecords(list(Corpus([nemo(folder, clips)])), folder, "train", 2)
    return folder / "train_*.tfrecord"


WRITERS = [mlperf, common_voice, spreadsheet, kaldi_segments, kaldi_archive, lhotse, librispeech]
WRITERS += [text_beside, subtitles, tar_shards, gzipped_shards, tfrecords]


@pytest.fixture(scope="module", params=["tones", "speech"])
def clips(request, tmp_path_factory):
    if request.param == "speech":
        folder = real_data("formats/kaldi")
        paths, texts = (
            dict(x.split(" ", 1) for x in (folder / n).read_text().splitlines())
            for n in ("wav.scp", "text")
        )
        return [((folder / paths[key]).resolve(), text) for key, text in texts.items()]
    folder, texts = tmp_path_factory.mktemp("clips"), ["do; re", 'mi, "fa" là', "fa"]
    for index in range(3):
        soundfile.write(
            folder / f"{index} é.wav", sing("do mi", seed=index)[: 8000 + 160 * index], RATE
        )
    return [(folder / f"{index} é.wav", text) for index, text in enumerate(texts)]


@pytest.mark.parametrize("write", WRITERS)
def test_every_format_gives_the_same_examples(tmp_path, clips, write):
    expected = sorted((text, read_audio(str(path), RATE).tobytes()) for path, text in clips)
    assert heard(write(tmp_path, clips)) == expected


def test_files_of_the_real_tools_agree_and_can_be_scored(tone_run, elocute_cli):
    names = ["kaldi", "lhotse/cuts.jsonl.gz", "tfasr-tfrecords/transcripts.tsv", "tfasr-tfrecords"]
    paths = [real_data(f"formats/{name}") for name in names]
    assert len(expected := heard(paths[0])) == 8
    assert all(heard(path) == expected for path in paths)
    shards = [x for shard in sorted(paths[-1].glob("*.tfrecord")) for x in ("--data", shard)]
    datas = [*(["--data", path] for path in paths), shards]
    scores = [json.loads(elocute_cli("eval", tone_run, *data, "--json")[1]) for data in datas]
    assert {(x["wer"], x["utterances"]) for x in scores} == {(scores[0]["wer"], 8)}


def test_our_records_are_tensorflows_byte_for_byte():
    path = real_data("formats/tfasr-tfrecords/test_1.tfrecord")
    for record in read_records(path):
        features = {key: values[0] for key, values in parse_example(record.data).items()}
        assert bytes_example(features) == record.data
    assert masked_crc(b"123456789") == 0xC78AB0E5


@pytest.mark.parametrize("write", [tfrecords, tar_shards, gzipped_shards, mlperf])
def test_a_cut_file_is_refused(tmp_path, clips, write):
    path = write(tmp_path, clips[:3])
    victim = max((x for x in tmp_path.iterdir() if x.is_file()), key=lambda x: x.stat().st_size)
    victim.write_bytes(victim.read_bytes()[: victim.stat().st_size // 2])
    with pytest.raises(ElocuteError, match=victim.name):
        Corpus([path])


@pytest.mark.parametrize(
    "write", [mlperf, spreadsheet, kaldi_segments, lhotse, subtitles, tfrecords, tar_shards]
)
def test_no_damage_ends_in_a_traceback(tmp_path, clips, write, one_core):
    path, draw, refused = write(tmp_path, clips[:3]), random.Random(0), 0
    files = {x: x.read_bytes() for x in tmp_path.iterdir() if x.suffix != ".flac" and x.is_file()}
    for _ in range(15):
        file, original = draw.choice(sorted(files.items()))
        data = bytearray(zlib.decompress(original) if file.suffix == ".tfrecord" else original)
        at = draw.randrange(min(len(data), 600) or 1)
        data[at : at + draw.randint(0, 3)] = draw.choice(
            [b"", b'"', b"\0", b"-", b"\n", b"[", b"\xff", b"9" * 30]
        )
        file.write_bytes(data)
        try:
            refused += len(Corpus([path]).problems)
        except ElocuteError:
            refused += 1
        file.write_bytes(original)
    assert refused


def test_commands_run_only_when_allowed(tmp_path, clips):
    (path, text), marker = clips[0], tmp_path / "ran"
    lines(tmp_path / "wav.scp", [f"a touch '{marker}'; cat '{path}' |"])
    lines(tmp_path / "text", [f"a {text}"])
    with pytest.raises(ElocuteError, match=r"wav\.scp:1 is a shell command"):
        Corpus([tmp_path])
    assert not marker.exists()
    assert heard(tmp_path, allow_commands=True) == [(text, read_audio(str(path), RATE).tobytes())]


def test_a_path_is_sought_under_the_root_beside_the_manifest_and_here(tmp_path, monkeypatch):
    places = [tmp_path / name for name in ("root", "beside", "here")]
    for place in places:
        place.mkdir()
        soundfile.write(place / "a.wav", sing("do"), RATE)
    monkeypatch.chdir(places[2])
    manifest = nemo(places[1], [("a.wav", "do")])
    for place in places:
        assert Corpus([manifest], AudioDataConfig(root=places[0]))[0].audio == str(place / "a.wav")
        (place / "a.wav").unlink()


def test_past_the_first_files_a_listed_duration_is_believed(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(RATE), RATE)
    entries = [{"audio_filepath": "a.wav", "text": "", "duration": x} for x in (7, 7, None)]
    manifest = write_manifest(tmp_path / "m.jsonl", entries)
    assert Corpus([manifest], AudioDataConfig(open_first=1)).seconds.tolist() == [1, 7, 1]


def test_a_long_array_is_read_across_blocks(tmp_path, clips):
    texts = [f"number {index} ] }}" for index in range(1500)]
    plain = mlperf(tmp_path, [(clips[0][0], text) for text in texts])
    plain.write_bytes(gzip.compress(json.dumps(json.loads(plain.read_text())).encode()))
    assert [example.text for example in Corpus([plain], AudioDataConfig(open_first=0))] == texts


def test_weights_give_each_corpus_its_share(tmp_path, manifest, clips):
    corpus = Corpus([manifest, nemo(tmp_path, clips[:3])])
    counts = np.bincount(corpus.weighted([2, 1]))
    assert counts.tolist() == [1] * 42 + [7] * 3


def test_check_reports_everything(tmp_path, elocute_cli):
    sounds = {"a": sing("do"), "nan": np.full(RATE, np.nan), "quiet": np.zeros(RATE)}
    for name, samples in sounds.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, RATE, "FLOAT")
    manifest = nemo(tmp_path, [(f"{name}.wav", "dö") for name in (*sounds, "a", *["gone"] * 12)])
    status, out, _ = elocute_cli("check", manifest, "--json")
    report = json.loads(out)
    assert (status, report["examples"], report["characters"]) == (1, 3, {"d": 3, "ö": 3})
    assert report["hours"] == pytest.approx((1 + 2 * len(sounds["a"]) / RATE) / 3600)
    assert sorted(int(x.split(":")[1]) for x in report["problems"]) == [2, *range(5, 17)]
    assert [x.split(": ")[1][:17] for x in report["warnings"]] == [
        "the audio is sile",
        "the audio is that",
    ]
    assert elocute_cli("check", nemo(tmp_path, [("a.wav", "do")]))[0] == 0
