"""Transducer losses. They need torch, numpy, and numba (CPU) or Triton (GPU)."""

from elocute.loss._align import Alignment, forced_align
from elocute.loss._fused import transducer_loss
from elocute.loss._logits import rnnt_loss
from elocute.loss._measuring import Skipping, measure_skipping
from elocute.loss._pruned import pruned_transducer_loss
from elocute.loss._tdt import tdt_loss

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
