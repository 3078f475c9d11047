"""A script that trains and decodes on a simulated Mac, and writes down what `test_mac` looks at."""

import json
import sys
from pathlib import Path

import torch

import elocute
from benchmarks.gpu import families, searches
from elocute.runtime.devices import choose_device
from elocute.store.folder import RunFolder
from tests.engine.toy import logged
from tests.gpu.simulator import GPU, simulate_mac


def main(folder, *names):
    recipes = dict(families.recipes(families.write_inputs(folder)))
    simulate_mac()
    assert choose_device("auto").type == "mps"
    torch.ones(1, device="mps").double().take(torch.zeros(1, dtype=torch.int64, device="mps"))
    assert {"float64", "aten.take.default"} <= {x.split()[0] for x in GPU.refused}
    seen = {}
    for name in names or recipes:
        GPU.forget()
        settings = "train.max_steps=1", "data.valid_fraction=0.2"
        if name == "Whisper":
            settings += "decode.max_tokens=4", "optim.name=adafactor"
        run = elocute.train(*recipes[name], *settings, out=folder / "runs" / name)
        model = elocute.load(run, device="auto")
        if hasattr(model, "heads"):
            audio = [folder / "0.wav", folder / "1.wav"]
            list(searches.search_all(model, audio, folder, max_tokens=4))
        seen[name] = {
            "devices": [RunFolder(run).last_job()["device"], next(model.parameters()).device.type],
            "refused": sorted(set(GPU.refused)),
            "loss": logged(run)[0]["loss"],
        }
        (folder / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
