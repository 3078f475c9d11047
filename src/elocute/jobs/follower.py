"""What the processes run that a trainer starts on its own machine."""

import json

from elocute.config.schema import Config
from elocute.engine.run_folder import RunFolder
from elocute.errors import exiting_on_error
from elocute.jobs.training import run_training
from elocute.parallel.local import read_brief

if __name__ == "__main__":
    with exiting_on_error():
        brief = json.loads(read_brief())
        run_training(Config.model_validate(brief["config"]), {}, RunFolder(brief["folder"]))
