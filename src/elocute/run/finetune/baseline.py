from elocute.store.baseline import report as report  # SHIM
