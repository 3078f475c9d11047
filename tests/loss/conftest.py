import pytest
import torch

from elocute.loss import _backends, _portable

needs_gpu = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


def use_backend(monkeypatch, backend):
    monkeypatch.setattr(_backends, "_backend", lambda device, dtype: backend)


@pytest.fixture
def interpreted(monkeypatch):
    """Sends CPU tensors to the Triton kernels."""
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        pytest.skip("the kernels run on the GPU here, not in the interpreter")
    from elocute.loss import _gpu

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
