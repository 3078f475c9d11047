"""What to train on synthetic speech: the parts that know words, and not those that know voices."""

import math
import re

from elocute.data.corpus.corpus import Corpus
from elocute.speech.advice import FACTORS, FREEZE, MAX_EPOCHS, Advice, Choice, round_for_display
from elocute.speech.asr.recognizer import Recognizer

_SAMPLED_UTTERANCES = 2000
_LEAST_REAL_SHARE = 0.1  # of the audio, for the encoder to learn from
# Each sentence comes in several takes, so a model soon recites them in the place of what it hears.
_HOURS_TO_HEAR = 0.5
_MOST_EPOCHS = 4
_CTC_TRAINED_SHARE = 1 / 3  # of the encoder's blocks
# The layers of a head that take in the encoder's frames.
_FRAME_LAYERS = re.compile(r".*\.(cross_attention\.(key|value)|from_encoder)|projector")


def synthetic_share(corpus: Corpus) -> float:
    """Of its audio."""
    sample = corpus.sample(_SAMPLED_UTTERANCES)
    return float(sample.seconds[[x.is_synthetic for x in sample]].sum() / sample.seconds.sum())


def has_real_voices(share: float) -> bool:
    """Whether enough is left beside that `share` of synthetic audio."""
    return 1 - share >= _LEAST_REAL_SHARE


def advise_on_synthetic(
    advice: Advice, model: Recognizer, kinds: list[str], share: float, hours: float
) -> None:
    """For a source that knows the language, and whose heads of these `kinds` are tuned.

    Call it after the heads' advice, which holds back the layers that must learn the words.
    """
    if not share:
        return
    _release_heads(advice, model, kinds)
    if has_real_voices(share):
        factor = round_for_display(1 - share)
        reason = f"{share:.0%} of the audio is synthetic, and its voices are not to be learnt"
        advice.add(FACTORS, [[r"encoder\.", factor]], reason)
        return
    epochs = min(math.ceil(_HOURS_TO_HEAR / hours), _MOST_EPOCHS)
    advice.add(MAX_EPOCHS, epochs, "in more, it would learn the synthetic sentences by heart")
    if kinds[0] == "ctc":
        reason = "the speech is synthetic: the early blocks would only learn its voices"
        advice.add(FREEZE, [_below_last_blocks(model)], reason)
    else:
        reason = "the speech is synthetic: these would only learn its voices"
        advice.add(FREEZE, [r"encoder\.", *_frame_layers(model, kinds)], reason)


def _release_heads(advice: Advice, model: Recognizer, kinds: list[str]) -> None:
    """Takes back the choices that only freeze or slow these heads."""
    modules = (name for kind in kinds for name in model.heads[kind].modules_by_name())
    starts = tuple(re.escape(f"{name}.") for name in modules)
    for key in (FREEZE, FACTORS):
        if key not in advice:
            continue
        items, reason = advice.pop(key)
        if kept := [x for x in items if not (x if key == FREEZE else x[0]).startswith(starts)]:
            advice[key] = Choice(kept, reason)


def _below_last_blocks(model: Recognizer) -> str:
    """A CTC head is one layer, so it is the encoder's last blocks that know how to spell."""
    blocks = model.encoder.blocks_to_shard()
    last = set(blocks[-max(round(_CTC_TRAINED_SHARE * len(blocks)), 1) :])
    names = [re.escape(name) for name, module in model.encoder.named_modules() if module in last]
    return rf"encoder\.(?!({'|'.join(names)})\.)"


def _frame_layers(model: Recognizer, kinds: list[str]) -> list[str]:
    """A pattern for each kind of them, whatever block it is in."""
    names = (
        name
        for kind in kinds
        for prefix, module in model.heads[kind].modules_by_name().items()
        for name, _ in module.named_modules(prefix=prefix)
        if _FRAME_LAYERS.fullmatch(name)
    )
    return list(dict.fromkeys(re.sub(r"\d+", r"\\d+", re.escape(f"{x}.")) for x in names))
