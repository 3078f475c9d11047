"""The results that differ from a release's on purpose. CHANGELOG.md gives the reason for each.

The stored files never change. A fault of the release is listed here, with the right value.
"""

import fnmatch

ANY = None  # for a figure that moves with a corrected result, and has no right value of its own

# A pin -> the place in its `expected/*.json`, as a failing test prints it -> the right value.
# `*` stands for any part of a pin's name or of a place.
VALUES = {
    "v0.1.0-lstm": {"/models/0/outputs/eval/wer_interval/1": 0.6},  # exact; it drew too few times
    "v0.2.0-whisper*": {
        "/models/0/outputs/taught": ["ф do", "do mi: re"],
        "/models/0/outputs/alternatives/*/*": ANY,  # the tokens that were barred take their share
    },
}

_SUBTITLES = (
    r'subtitles: "1\n00:00:00,080 --> 00:00:{}\ndo re\n" '
    r'"WEBVTT\n\n1\n00:00:00.080 --> 00:00:{}\ndo re\n"'
)
# A line that a release's program printed -> the line that it prints now.
LINES = {
    "for_float16: ValueError": "for_float16: accepted",
    # A cue is shown for at least a second.
    _SUBTITLES.format("00,480", "00.480"): _SUBTITLES.format("01,080", "01.080"),
}


def _replaced(value, place, pattern, right):
    if fnmatch.fnmatchcase(place, pattern):
        return right
    if isinstance(value, dict):
        return {key: _replaced(x, f"{place}/{key}", pattern, right) for key, x in value.items()}
    if isinstance(value, list):
        return [_replaced(x, f"{place}/{i}", pattern, right) for i, x in enumerate(value)]
    return value


def corrected(pin, expected, values=VALUES):
    """Refuses a correction that changes nothing, so that a misspelt place is noticed."""
    for pins, changes in values.items():
        if fnmatch.fnmatchcase(pin, pins):
            for place, right in changes.items():
                before = expected
                expected = _replaced(before, "", place, right)
                assert expected != before, f"the correction of {place} changes nothing in {pin}"
    return expected
