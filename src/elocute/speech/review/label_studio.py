"""A manifest's utterances as tasks for Label Studio, and its export as decisions on them."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from elocute.data.corpus.readers.label_studio import Submission, submissions_in
from elocute.data.example import clean_text
from elocute.io.outputs import Outputs
from elocute.runtime.errors import ElocuteError, listing
from elocute.runtime.messages import log
from elocute.runtime.progress import progress
from elocute.speech.review.audio import Clips
from elocute.speech.review.decisions import Decision, State, text_of, tool_of
from elocute.speech.review.ranking import words_of
from elocute.speech.review.store import Store
from elocute.speech.review.utterances import Utterance

_TOOL = "Label Studio"
_INTERFACE = """\
<View>
  <Audio name="audio" value="$audio" hotkey="ctrl+enter"/>
  <Text name="doubts" value="$doubtful_words"/>
  <TextArea name="transcription" toName="audio" rows="4" editable="true" maxSubmissions="1"/>
  <Choices name="verdict" toName="audio">
    <Choice value="Reject"/>
  </Choices>
</View>
"""


def _task(utterance: Utterance, clip: str) -> dict[str, Any]:
    entry = utterance.entry
    doubtful = [word.text for word in words_of(entry) if word.is_doubtful]
    result = {
        "from_name": "transcription",
        "to_name": "audio",
        "type": "textarea",
        "value": {"text": [utterance.text]},
    }
    return {
        "data": {
            "audio": f"/data/local-files/?d={clip}",
            "utterance": utterance.id,
            "unchecked_text": utterance.text,
            "doubtful_words": f"Doubtful words: {', '.join(doubtful) or 'none'}",
        },
        "predictions": [{"model_version": str(entry.get("labelled_by", "")), "result": [result]}],
    }


def write_tasks(
    store: Store, clips: Clips, folder: Path, limit: int | None, overwrite: bool
) -> int:
    """Of the unchecked utterances, the most doubtful first. Returns how many."""
    with store.current():
        waiting = [x for x in store.ranked if x.state == "unchecked"][:limit]
    if not waiting:
        raise ElocuteError(f"{store.paths['kept']}: every utterance is checked already")
    names = {f"clips/{utterance.id}.wav": utterance for utterance in waiting}
    tasks_file, interface_file = folder / "tasks.json", folder / "interface.xml"
    recordings = {clips.example(utterance.entry).audio for utterance in waiting}
    files = [tasks_file, interface_file, *(folder / name for name in names)]
    outputs = Outputs(files, [*store.paths.values(), *recordings], overwrite)
    with progress("Cutting clips", len(names)) as advance:
        for name, utterance in names.items():
            with outputs.open(folder / name) as file:
                file.write(clips.wav(utterance.entry))
            advance(1)
    tasks = [_task(utterance, name) for name, utterance in names.items()]
    outputs.write({tasks_file: json.dumps(tasks, indent=1) + "\n", interface_file: _INTERFACE})
    return len(tasks)


def _decision(submission: Submission) -> Decision:
    text = " ".join(submission.answers.get("transcription", ()))
    is_rejected = "Reject" in submission.answers.get("verdict", ()) or not text.strip()
    return Decision("reject" if is_rejected else "accept", text, _TOOL)


def _obstacle(utterance: Utterance | None, submission: Submission) -> str | None:
    """Why the submission must not replace what the manifest has."""
    if not utterance:
        return "the utterance is not in the manifest"
    if utterance.state != "unchecked" and tool_of(utterance.entry) != _TOOL:
        return "it has been checked on the review page"
    sent = clean_text(str(submission.data.get("unchecked_text", "")))
    if clean_text(text_of(utterance.original)) != sent:
        return "its text in the manifest has changed"
    return None


def take_decisions(store: Store, export: Path) -> Counter[State]:
    """Returns how many utterances the export accepts, corrects and rejects."""
    submissions = submissions_in(export, ("transcription", "verdict"))
    if not submissions:
        raise ElocuteError(f"{export}: no task has been submitted; export the project as JSON")
    if not any("utterance" in submission.data for submission in submissions):
        raise ElocuteError(
            f"{export}: its tasks were not made by --to-label-studio; to train on them, name the "
            "file as data.train"
        )
    decisions = {}
    passed_over = []
    with store.current():
        for submission in submissions:
            id_ = str(submission.data.get("utterance"))
            if obstacle := _obstacle(store.find(id_), submission):
                passed_over.append(f"{submission.origin}: {obstacle}")
            else:
                decisions[id_] = _decision(submission)
        if not decisions:
            raise ElocuteError(
                f"{export}: none of its tasks applies to {store.paths['kept']}; name the manifest "
                f"that they were made from{listing(passed_over, most=3)}"
            )
        store.decide(decisions)
        states = Counter(x.state for x in store.ranked if x.id in decisions)
    if passed_over:
        log.warning("these tasks are passed over:%s", listing(passed_over))
    return states
