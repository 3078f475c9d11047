from elocute.run.resolve.resolving import LARGEST_DRAWN_SEED as LARGEST_DRAWN_SEED  # SHIM
