from elocute.exporters.base import Findings as Findings  # SHIM
