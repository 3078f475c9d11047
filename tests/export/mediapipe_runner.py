"""Prints the labels that the real MediaPipe gives. It sends usage metrics, so it gets no network.

usage: mediapipe_runner.py MODEL INPUTS, where INPUTS is a JSON list of texts or an .npz of clips
"""

import json
import socket
import sys
from pathlib import Path

import numpy as np

if {name for _, name in socket.if_nameindex()} - {"lo"}:
    sys.exit("run this under `unshare --map-root-user --net`")

from mediapipe.tasks import python as tasks

model, inputs = sys.argv[1:]
base = tasks.BaseOptions(model_asset_path=model)
if inputs.endswith(".json"):
    options = tasks.text.TextClassifierOptions(base)
    with tasks.text.TextClassifier.create_from_options(options) as classifier:
        results = [classifier.classify(text) for text in json.loads(Path(inputs).read_text())]
else:
    stored = dict(np.load(inputs))
    rate = float(stored.pop("rate"))
    clips = (
        tasks.components.containers.AudioData.create_from_array(x, rate) for x in stored.values()
    )
    options = tasks.audio.AudioClassifierOptions(base)
    with tasks.audio.AudioClassifier.create_from_options(options) as classifier:
        results = [classifier.classify(clip)[0] for clip in clips]
print(json.dumps([x.classifications[0].categories[0].category_name for x in results]))
