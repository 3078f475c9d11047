"""`.ci/run` must not pass because tests have quietly stopped running."""

import pytest

SKIPPING = """
import pytest

def test_gpu(): pytest.skip("needs a CUDA device")
def test_download(): pytest.skip("needs openai/whisper-tiny from the hub")
def test_corpus(): pytest.skip("needs the corpus an4 under $ELOCUTE_TEST_DATA")
"""


@pytest.mark.parametrize(("folder", "skipped"), [(".", 1), ("missing", 2)])
def test_only_what_a_machine_lacks_may_skip_a_test(pytester, monkeypatch, folder, skipped):
    monkeypatch.setenv("ELOCUTE_TEST_DATA", folder)
    pytester.makepyfile(
        test_some=SKIPPING, test_whole="__import__('pytest').importorskip('no_such')"
    )
    options = "-p", "tests.skips", "--strict-skips", "--continue-on-collection-errors"
    pytester.runpytest(*options).assert_outcomes(skipped=skipped, failed=3 - skipped, errors=1)
