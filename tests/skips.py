"""With `--strict-skips`, a test may skip only for what a machine cannot be given."""

import os
import re
from pathlib import Path

import pytest

_MACHINES = (
    "CUDA|GPU|Linux|other systems|fork|OpenMP|AVX2|namespaces|iproute2|setpriv|git clone",
    "chromium|minio",  # `.ci/run` installs them where it has the right to
    "runs under make test-slow|lmplz",  # peers that take long to install
)


def data_folder():
    return Path(os.environ.get("ELOCUTE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def is_expected(reason):
    if "$ELOCUTE_TEST_DATA" in reason:
        return not data_folder().is_dir()
    return bool(re.search("|".join(_MACHINES), reason))


def pytest_addoption(parser):
    parser.addoption("--strict-skips", action="store_true", help="fail on an unexpected skip")


def _checked(report, config):
    if config.getoption("strict_skips") and report.skipped and not hasattr(report, "wasxfail"):
        *_, reason = report.longrepr
        if not is_expected(reason):
            report.outcome, report.longrepr = "failed", f"An unexpected skip. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _checked((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _checked((yield), collector.config)
