"""The earlier name of `TargetSpec`."""

from elocute.speech.train.feed import TargetSpec as Demands

__all__ = ["Demands"]
