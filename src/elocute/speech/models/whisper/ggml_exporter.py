"""A Whisper for whisper.cpp, in which it is then run and scored."""

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import torch

from elocute.data.targets import Conditioning
from elocute.exporters.base import Exporter, ExportOptions, Findings
from elocute.runtime.errors import ElocuteError, import_extra
from elocute.speech.heads.graphs import refusal
from elocute.speech.models.whisper import exporting
from elocute.speech.models.whisper.ggml_file import BLOCK, FLOAT16, write_ggml

_FILE = "ggml-model.bin"
_RUNTIME = "whisper.cpp"
_MATRIX_TYPES = {None: FLOAT16, "float16": FLOAT16, "int8": "q8_0"}  # the rest keep their names
# whisper.cpp goes by the count of tokens. Each count implies the text tokens and the languages.
_VOCABULARIES = {(51_864, 50_256, 0), (51_865, 50_257, 99), (51_866, 50_257, 100)}
_EXPANSION = 4
_WIDEST_BEAM = 8
# The first few tokens of a greedy search, whether or not anyone speaks.
_PROBE_OPTIONS = {
    "language": "en",
    "no_timestamps": True,
    "max_tokens": 8,
    "temperature_inc": 0.0,
    "no_speech_thold": 1.0,
}

_Request = Callable[[np.ndarray, dict[str, Any]], dict[str, Any]]


def _refuse_others(config: Any, head: Any, matrix_type: str) -> None:
    encoder, prompt_format = config.model.encoder, head.prompt_format
    exporting.refuse_added_tokens(prompt_format.tokenizer, _RUNTIME)
    counts = prompt_format.rows, prompt_format.end, len(prompt_format.language_rows)
    if counts not in _VOCABULARIES:
        raise refusal(_RUNTIME, "its vocabulary is not one of OpenAI's")
    if {encoder.expansion, head.config.expansion} != {_EXPANSION}:
        raise refusal(_RUNTIME, f"its feed-forward layers must be {_EXPANSION} times its width")
    if matrix_type != FLOAT16 and encoder.width % BLOCK:
        raise ElocuteError(
            f"{matrix_type} needs a width that is a multiple of {BLOCK}, and this model's is "
            f"{encoder.width}; leave out --quantize"
        )


@contextlib.contextmanager
def _running(path: Path, beam: int) -> Iterator[_Request]:
    """In another process, since whisper.cpp aborts on a model that it cannot run."""
    runner = Path(__file__).with_name("whisper_cpp_runner.py")
    arguments = map(str, (runner, path, min(beam, _WIDEST_BEAM), torch.get_num_threads()))
    with tempfile.TemporaryFile() as messages:
        pipe = subprocess.PIPE
        command = [sys.executable, "-P", *arguments]
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=messages)
        requests, answers = cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)

        def request(clip: np.ndarray, options: dict[str, Any]) -> dict[str, Any]:
            samples = clip.astype(np.float32).tobytes()
            with contextlib.suppress(BrokenPipeError):
                requests.write(f"{json.dumps([len(samples), options])}\n".encode() + samples)
                requests.flush()
            if answer := answers.readline():
                return json.loads(answer)
            messages.seek(0)
            reason = messages.read().decode(errors="replace")[-300:].strip()
            raise ElocuteError(f"{_RUNTIME} cannot run the export: {reason}")

        try:
            yield request
        finally:
            process.kill()
            process.communicate()


def _compare(model: Any, head: Any, path: Path, findings: Findings) -> None:
    """whisper.cpp gives no logits, so this goes by the probabilities of its tokens."""
    audio, prompt_format = exporting.probe_audio(model.sample_rate), head.prompt_format
    with _running(path, beam=1) as request:
        answer = request(audio, _PROBE_OPTIONS)
    if not (tokens := answer["tokens"]):
        raise ElocuteError(f"{_RUNTIME} writes nothing with the export, so it is not exported")
    prompt = prompt_format.prompt(Conditioning("en"))
    logits = exporting.our_logits(model, head, audio, prompt + tokens[:-1])
    logits = logits[len(prompt) - 1 :, : prompt_format.end + 1]
    logits[0, [prompt_format.space, prompt_format.end]] = -torch.inf
    ours = logits.log_softmax(1)[range(len(tokens)), tokens]
    findings.compare(path.name, _RUNTIME, [(np.log(answer["probabilities"]), ours)], exact=False)


def _keywords(config: Any, head: Any) -> dict[str, Any]:
    """Of pywhispercpp's `transcribe`. Without a language, whisper.cpp would assume English."""
    if not head.prompt_format.tokenizer.is_multilingual:
        return {}
    keywords: dict[str, Any] = {"language": exporting.fixed_language(config, head) or "auto"}
    if exporting.task_of(config, head) == "translate":
        keywords["translate"] = True
    return keywords


class GgmlExporter(Exporter):
    quantizations = ("float16", "int8", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0")
    main_files = (_FILE,)

    def write(self, model: Any, config: Any, folder: Path, options: ExportOptions) -> Findings:
        head = exporting.checked_head(model, config, _RUNTIME)
        matrix_type = _MATRIX_TYPES.get(options.quantize, str(options.quantize))
        _refuse_others(config, head, matrix_type)
        import_extra("pywhispercpp", "ggml", "This export")
        path = folder / _FILE
        write_ggml(model, config, head, path, matrix_type)
        findings = Findings(facts=exporting.common_facts(config, head))
        # The file has no place for the heads, from which whisper.cpp can take words' times.
        findings.facts |= {"type": matrix_type, "alignment_heads": head.decoder.alignment_heads}
        _compare(model, head, path, findings)
        keywords = _keywords(config, head)
        with _running(path, config.decode.beam) as request:

            def transcribe(audio: np.ndarray, language: str | None) -> str:
                told = {"language": language} if language else {}
                return request(audio, keywords | told)["text"]

            exporting.score(model, config, _RUNTIME, transcribe, options, findings)
        exporting.report_options(_RUNTIME, keywords, findings)
        return findings
