"""Transducer losses. They need torch, numpy, and numba (CPU) or Triton (GPU)."""

from elocute.loss._align import Alignment, forced_align
from elocute.loss._fused import Skipping, measure_skipping, tdt_loss, transducer_loss
from elocute.loss._logits import rnnt_loss
from elocute.loss._pruned import pruned_transducer_loss

__all__ = [
    "Alignment",
    "Skipping",
    "forced_align",
    "measure_skipping",
    "pruned_transducer_loss",
    "rnnt_loss",
    "tdt_loss",
    "transducer_loss",
]
