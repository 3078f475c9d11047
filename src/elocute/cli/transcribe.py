import json
from typing import Annotated

from typer import Argument

from elocute.cli.options import Average, Checkpoint, Device, Json, Run, TaskName

_FILES_AT_A_TIME = 256


def command(
    run: Run,
    audio: Annotated[list[str], Argument(metavar="AUDIO...", help="Audio files.")],
    as_json: Json = False,
    checkpoint: Checkpoint = "last",
    average: Average = 1,
    task: TaskName = None,
    device: Device = "auto",
) -> None:
    """Write down what is said in audio files."""
    from elocute.jobs.loading import load

    model = load(run, device=device, checkpoint=checkpoint, average=average, task=task)
    for start in range(0, len(audio), _FILES_AT_A_TIME):
        paths = audio[start : start + _FILES_AT_A_TIME]
        for path, text in zip(paths, model.transcribe(paths), strict=True):
            plain = text if len(audio) == 1 else f"{path}\t{text}"
            print(json.dumps({"path": path, "text": text}) if as_json else plain, flush=True)
