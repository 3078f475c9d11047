"""A launched script that trains several runs, since starting processes is the slow part."""

import json
import sys
from pathlib import Path

import elocute

for out, (recipe, *settings) in json.loads(Path(sys.argv[1]).read_text()).items():
    elocute.train(recipe, *settings, out=out)
