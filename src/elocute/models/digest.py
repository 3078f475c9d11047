"""A name for some weights, under which what they give can be kept."""

import hashlib

from torch import nn


def weights_digest(*modules: nn.Module) -> str:
    digest = hashlib.sha256()
    for module in modules:
        for tensor in module.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()
