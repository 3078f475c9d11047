import pytest
import torch

from elocute.loss import _backends, _portable, _skipping

needs_gpu = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


def use_backend(monkeypatch, backend):
    monkeypatch.setattr(_backends, "_backend", lambda *_: backend)


@pytest.fixture
def interpreted(monkeypatch):
    """Sends CPU tensors to the Triton kernels."""
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        pytest.skip("the kernels run on the GPU here, not in the interpreter")
    from elocute.loss.triton import _backend as _gpu

    use_backend(monkeypatch, _gpu)
    return _gpu


@pytest.fixture(params=["numba", "portable", "interpreted", pytest.param("cuda", marks=needs_gpu)])
def device(request, monkeypatch):
    """Runs a test on every backend; gives the device to put its tensors on."""
    if request.param == "portable":
        use_backend(monkeypatch, _portable)
    elif request.param == "interpreted":
        request.getfixturevalue("interpreted")
    else:
        device = "cuda" if request.param == "cuda" else "cpu"
        assert _backends.backend_for(torch.zeros(1, device=device)) is not _portable
        return device
    return "cpu"


@pytest.fixture
def always(monkeypatch):
    """Bounds even those lattices that would be quicker to score whole."""
    monkeypatch.setattr(_skipping, "OVERHEAD_PER_CALL", 0)
    monkeypatch.setattr(_skipping, "OVERHEAD_PER_NODE", 0)
    monkeypatch.setattr(_skipping, "is_untrained", lambda *_: False)
