"""The many ways to name a language -> one code for each."""

import functools
import re
import unicodedata

_UNKNOWN = frozenset(
    ["", "-", "?", "auto", "mixed", "mul", "n/a", "none", "null", "other", "und", "unknown", "zxx"]
)
_TAG = re.compile(r"([a-z]{2,3})(?:[-_+.,;/@].*)?")  # as en-US, cmn_hans_cn or en_GB.UTF-8
_REMARK = re.compile(r"\s*\(.*\)")
# Whisper's codes, each with what ISO 639 does not lead to it: older codes, the code of its standard
# variety, everyday English names, and the language's name for itself.
_OTHER_NAMES = {
    "ar": "arb, العربية",
    "az": "azj, azeri, azərbaycanca",
    "bn": "bangla, বাংলা",
    "cs": "čeština",
    "da": "dansk",
    "de": "deutsch",
    "el": "greek, ελληνικά",
    "en": "american english, british english",
    "es": "español, espanol",
    "et": "ekk",
    "fa": "pes, farsi, فارسی",
    "fi": "suomi",
    "fr": "français, francais",
    "he": "iw, עברית",
    "hi": "हिन्दी, हिंदी",
    "hu": "magyar",
    "id": "in, bahasa indonesia",
    "it": "italiano",
    "ja": "jp, 日本語",
    "jw": "jv",
    "ko": "한국어",
    "lv": "lvs",
    "mg": "plt",
    "ml": "മലയാളം",
    "mn": "khk",
    "ms": "zsm, zlm, malay",
    "my": "myanmar",
    "ne": "npi, nepali",
    "nl": "nederlands",
    "nn": "nynorsk",
    "no": "nb, norsk",
    "pl": "polski",
    "ps": "pbt",
    "pt": "português, portugues, brazilian portuguese",
    "ro": "mo, română",
    "ru": "русский",
    "sl": "slovene",
    "sq": "als",
    "sv": "svenska",
    "sw": "swh, swahili, kiswahili",
    "ta": "தமிழ்",
    "th": "ไทย",
    "tl": "fil",
    "tr": "türkçe",
    "uk": "українська",
    "uz": "uzn",
    "vi": "tiếng việt",
    "yi": "ji, ydd",
    "yue": "cantonese, zh-yue, 粵語",
    "zh": "cmn, cn, mandarin, 中文, 汉语, 普通话",
}
# Where Whisper's name for a language is not ISO 639's.
_EVERYDAY_NAMES = {
    "el": "greek",
    "ht": "haitian creole",
    "jw": "javanese",
    "my": "myanmar",
    "nn": "nynorsk",
    "pa": "punjabi",
    "ps": "pashto",
    "yue": "cantonese",
}
_CODES = {name: code for code, names in _OTHER_NAMES.items() for name in names.split(", ")}


@functools.cache
def _iso_codes() -> dict[str, str]:
    """By three-letter code and by English name, in lower case."""
    import iso639  # it reads its tables as it is imported

    by_other_name: dict[str, str] = {}
    by_name: dict[str, str] = {}
    by_code: dict[str, str] = {}
    for language in iso639.iter_langs():
        code = language.pt1 or language.pt3
        if not code:  # a family of languages
            continue
        by_other_name |= {name.lower(): code for name in language.other_names()}
        by_name[language.name.lower()] = code
        by_code |= {x: code for x in (language.pt3, language.pt2b) if x}
        if language.pt1:
            by_name[_REMARK.sub("", language.name).lower()] = code
    return by_other_name | by_name | by_code


@functools.lru_cache(maxsize=4096)
def language_code(name: str | None) -> str | None:
    """`de` for `de-AT`, `deu` or `German`. None for a name such as `unknown`.

    A code has two letters if ISO 639 has such a one, and else three. A name that the standard
    lacks is its own code, in lower case.
    """
    name = " ".join(unicodedata.normalize("NFC", name or "").lower().strip("<|> ").split())
    if name in _UNKNOWN:
        return None
    if name in _CODES:
        return _CODES[name]
    if len(name) == 2:
        return name
    if code := _iso_codes().get(name):
        return None if code in _UNKNOWN else _CODES.get(code, code)
    tag = _TAG.fullmatch(name)
    shorter = tag[1] if tag else _REMARK.sub("", name)
    return name if shorter == name else language_code(shorter)


def language_name(code: str) -> str:
    """In English and in lower case, as `german` for `de`. An unknown code is its own name."""
    import iso639

    if code in _EVERYDAY_NAMES:
        return _EVERYDAY_NAMES[code]
    return _REMARK.sub("", iso639.Lang(code).name).lower() if iso639.is_language(code) else code
