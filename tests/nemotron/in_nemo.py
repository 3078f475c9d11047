"""A script for a Python that has NeMo. It runs `model.nemo`, and makes and runs `theirs.nemo`."""

import sys
from pathlib import Path

import numpy as np
import torch
from nemo.collections.asr.models import ASRModel
from omegaconf import open_dict

folder, language = Path(sys.argv[1]), sys.argv[2]
audio = torch.from_numpy(np.load(folder / "clip.npy"))[None]
torch.set_grad_enabled(False)


def record(model, stem):
    model.eval()
    inputs = {"input_signal": audio, "input_signal_length": torch.tensor([audio.shape[1]])}
    if language:
        slot = model.cfg.model_defaults.prompt_dictionary[language]
        inputs["prompt_indices"] = torch.tensor([slot])
    predicted = model.decoder(targets=torch.tensor([[3, 7, 5, 9]]), target_length=torch.tensor([4]))
    results = {}
    for left, right in model.encoder.att_context_size_all:
        model.encoder.set_default_att_context_size([left, right])
        frames, lengths = model(**inputs)
        frames = frames[:, :, : lengths[0]]
        logits = model.joint.joint(frames.mT, predicted[0].mT)
        results[f"log_probs_{right}"] = logits.log_softmax(3).numpy()
        (best,) = model.decoding.rnnt_decoder_predictions_tensor(frames, lengths)
        results[f"text_{right}"] = best.text
    np.savez(folder / f"{stem}.npz", **results)


ours = ASRModel.restore_from(str(folder / "model.nemo"), map_location="cpu")
record(ours, "model")

# The same architecture, with NeMo's own first weights and in a file that NeMo writes.
(folder / "tokenizer.model").write_bytes(ours.tokenizer.tokenizer.serialized_model_proto())
for name in ("vocab.txt", "tokenizer.vocab"):
    (folder / name).write_text("\n".join(ours.tokenizer.vocab))
config = ours.cfg.copy()
with open_dict(config):
    config.tokenizer = {"dir": str(folder), "type": "bpe"}
    config.validation_ds = None
torch.manual_seed(0)
theirs = type(ours)(config)
for parameter in theirs.parameters():
    if parameter.dim() == 1:
        parameter += 0.2 * torch.randn_like(parameter)
theirs.joint.joint_net[-1].bias[ours.tokenizer.unk_id] -= 100  # which elocute takes for blank
theirs.save_to(str(folder / "theirs.nemo"))
record(theirs, "theirs")
