"""A `.nemo` file that holds a FastConformer, read without NeMo."""

import contextlib
import itertools
import lzma
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import torch

from elocute.config.components import NEMO_READERS
from elocute.config.yaml_files import MAX_CHARACTERS, parse_yaml
from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.importers.base import Importer, ModelPath
from elocute.importers.settings import Settings
from elocute.importers.source import Source, Tensors
from elocute.importers.torch_files import named_tensors, read_saved
from elocute.io.inflating import check_growth
from elocute.io.ranges import RangeFile
from elocute.io.tar_files import CheckedTarInfo
from elocute.io.urls import Url
from elocute.runtime.errors import ElocuteError, gist
from elocute.runtime.messages import log
from elocute.speech.filterbank import slaney_filters
from elocute.speech.models.parakeet.tensors import PARAKEET, Family, source_of

CONFIG_FILE = "model_config.yaml"
WEIGHTS_FILE = "model_weights.ckpt"
# NeMo's classes: of a CTC model, a transducer, and one with both heads.
CLASSES = {
    "ctc": "nemo.collections.asr.models.ctc_bpe_models.EncDecCTCModelBPE",
    "transducer": "nemo.collections.asr.models.rnnt_bpe_models.EncDecRNNTBPEModel",
    "hybrid": "nemo.collections.asr.models.hybrid_rnnt_ctc_bpe_models.EncDecHybridRNNTCTCBPEModel",
}
MODULES = "nemo.collections.asr.modules"
_MOST_MEMBERS = 10_000  # NeMo writes about six
_MOST_MEMBERS_ASKED = 30  # each costs a request
_MAX_TOKENIZER_BYTES = 2**26
_ROUNDING = 0.01  # of half precision, with room to spare
_DAMAGE = (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError)


def archives_in(model: ModelPath) -> list[str]:
    return [name for name in model.files if name.lower().endswith(".nemo") and name[0] != "."]


class _Archive:
    """Nothing is extracted, so a member's name never becomes a path."""

    def __init__(self, archive: tarfile.TarFile, path: Path) -> None:
        self._archive = archive
        self._path = path
        self._members: dict[str, tarfile.TarInfo] = {}
        for count, member in enumerate(archive, 1):
            if count > _MOST_MEMBERS:
                raise ElocuteError(
                    f"{path} has over {_MOST_MEMBERS:,} members, so it is no recogniser of NeMo's"
                )
            check_growth(path, path.stat().st_size, member.offset_data + member.size)
            if member.isfile():
                self._members[PurePosixPath(member.name).name] = member

    def open(self, name: str) -> IO[bytes]:
        file = name in self._members and self._archive.extractfile(self._members[name])
        if not file:
            raise ElocuteError(f"{self._path} holds no {name}; is it whole, and a recogniser?")
        return file

    def read(self, name: str, most_bytes: int) -> bytes:
        file = self.open(name)
        if self._members[name].size > most_bytes:
            raise ElocuteError(
                f"{self._path}: its {name} is over {most_bytes >> 20} MiB, which no model's is; "
                "copy it again"
            )
        return file.read()


class NemoImporter(Importer):
    def recognizes(self, model: ModelPath) -> bool:
        is_archive = model.path.suffix.lower() == ".nemo" and model.path.is_file()
        return is_archive or bool(archives_in(model))

    def read(self, model: ModelPath) -> Source:
        path = model.path if model.path.is_file() else _only_archive(model)
        try:
            with tarfile.open(path, tarinfo=CheckedTarInfo) as archive:
                return _read(_Archive(archive, path), path, model.name)
        except (*_DAMAGE, UnicodeError) as error:
            if getattr(error, "errno", None):  # the storage's fault, and not the file's
                raise
            raise ElocuteError(
                f"{path} is damaged, or no archive of NeMo's ({gist(error, 60)}); copy it again, "
                "with git-lfs if it comes from a repository"
            ) from None


def _only_archive(model: ModelPath) -> Path:
    file, *others = archives_in(model)
    repository = model.repository
    if others:
        cure = f"give one, such as {model.path / file}"
        if repository:
            cure = f"download one, as with `hf download {repository.id} {file}`, and give its path"
        raise ElocuteError(f"{model.name} holds several .nemo files; {cure}")
    if repository and not repository.has_cached(file):
        text = _remote_config(Url(f"{repository.url}/{file}"))
        if text:
            _described(text, model.name)  # refuses a variant before gigabytes are downloaded
    return model.fetch(file)


def _remote_config(url: Url) -> bytes | None:
    """None if it cannot be read alone, as in a compressed archive. The download tells the rest."""
    with contextlib.suppress(ElocuteError, *_DAMAGE):
        file = RangeFile(url.read_range, url.object_info().size)
        with tarfile.open(fileobj=file, mode="r:", tarinfo=CheckedTarInfo) as archive:
            for member in itertools.islice(archive, _MOST_MEMBERS_ASKED):
                if PurePosixPath(member.name).name == CONFIG_FILE and member.size < MAX_CHARACTERS:
                    return url.read_range(member.offset_data, member.size)
    return None


class Description(NamedTuple):
    """What NeMo's config says of a model."""

    family: Family
    settings: dict[str, Any]  # that the weights depend on
    defaults: dict[str, Any]  # that it was trained and run under


def checked_class(config: Settings, name: str, *known: str) -> str:
    """Which of these NeMo would load it as. A class may have moved between modules."""
    target = config.get("target", str, CLASSES["transducer"]).rpartition(".")[2]
    by_name = {x.rpartition(".")[2]: x for x in known}
    return by_name[Settings({"target": target}, name).expect("target", *by_name)]


def describe_parakeet(config: Settings, name: str) -> Description:
    checked_class(config, name, *CLASSES.values())
    head, defaults = head_settings(config)
    features = feature_settings(config.section("preprocessor"), "per_feature")
    encoder = encoder_sizes(config.section("encoder")) | _context(config.section("encoder"))
    return Description(PARAKEET, features | encoder | head, defaults)


def _described(text: bytes, name: str) -> tuple[Settings, Description]:
    config = Settings(parse_yaml(text.decode(errors="replace"), f"{name}: {CONFIG_FILE}")[0], name)
    styles = NEMO_READERS.names()
    style = config.section("encoder").expect("att_context_style", *styles, absent="regular")
    description = NEMO_READERS.get(style)(config, name)
    config.section("tokenizer").expect("type", "bpe")
    return config, description


def _warn_of_other_filters(name: str, tensors: Tensors, settings: Mapping[str, Any]) -> None:
    """NeMo loads its window and filterbank from the weights. Ours follow from the config."""
    rate = settings["features.sample_rate"]
    for key, stored in tensors.items():
        if key.endswith("featurizer.window") and stored.dim() == 1:
            usual = torch.hann_window(len(stored), periodic=False)
        elif key.endswith("featurizer.fb") and stored.dim() == 3 and stored.shape[2] > 1:
            usual = slaney_filters(stored.shape[1], 2 * (stored.shape[2] - 1), rate).T
        else:
            continue
        if (stored.float() - usual).norm() > _ROUNDING * usual.norm():
            log.warning(
                "%s: its %s is not what its config describes, and is not used, so its transcripts "
                "may differ from NeMo's",
                name,
                key,
            )


def _read(archive: _Archive, path: Path, name: str) -> Source:
    config, (family, settings, defaults) = _described(
        archive.read(CONFIG_FILE, MAX_CHARACTERS), name
    )
    tokenizer = _tokenizer(archive, config.section("tokenizer"), name)
    stored = named_tensors(read_saved(archive.open(WEIGHTS_FILE), path), path)
    # Without dropout, the joiner's last layer has another number.
    tensors = {x.replace("joint_net.1.", "joint_net.2."): tensor for x, tensor in stored.items()}
    _warn_of_other_filters(name, tensors, settings)
    blank = len(tokenizer) - 1
    return source_of(name, family, "nemo", tensors, tokenizer, blank, settings, defaults)


def _tokenizer(archive: _Archive, config: Settings, name: str) -> WordPieces:
    file = PurePosixPath(config.get("model_path", str).removeprefix("nemo:")).name
    try:
        return WordPieces(archive.read(file, _MAX_TOKENIZER_BYTES))
    except RuntimeError:
        raise ElocuteError(f"{name}: {file} is no SentencePiece model; copy it again") from None


def feature_settings(config: Settings, *normalizations: str | None) -> dict[str, Any]:
    rate = config.get("sample_rate", int, 16_000)
    usual = {
        "_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor",
        "window": "hann",
        "n_window_size": None,
        "n_window_stride": None,
        "lowfreq": 0,
        "highfreq": (None, rate // 2),
        "mel_norm": "slaney",
        "mag_power": 2,
        "log": True,
        "log_zero_guard_type": "add",
        "log_zero_guard_value": 2**-24,
        "frame_splicing": 1,
        "exact_pad": False,
        "use_torchaudio": False,
    }
    config.expect_all(usual)
    config.expect("normalize", *normalizations, absent="per_feature")
    return {
        "features.sample_rate": rate,
        "features.mel_bins": config.get("features", int, 64),
        "features.window_ms": round(1000 * config.get("window_size", float, 0.02), 6),
        "features.hop_ms": round(1000 * config.get("window_stride", float, 0.01), 6),
        "features.fft_size": config.get("n_fft", int, 0) or None,
        "features.preemphasis": config.get("preemph", float, 0 if "preemph" in config else 0.97),
    }


def encoder_sizes(config: Settings) -> dict[str, Any]:
    config.expect("_target_", f"{MODULES}.ConformerEncoder")
    config.expect("subsampling", "dw_striding", absent="striding")
    config.expect("subsampling_factor", 8, absent=4)
    width = config.get("d_model", int)
    config.expect_all({"reduction": None, "feat_out": (-1, width), "global_tokens": 0})
    channels = config.get("subsampling_conv_channels", int, -1)
    return {
        "model.encoder.subsampling_channels": width if channels == -1 else channels,
        "model.encoder.blocks": config.get("n_layers", int),
        "model.encoder.width": width,
        "model.encoder.heads": config.get("n_heads", int, 4),
        "model.encoder.expansion": config.get("ff_expansion_factor", int, 4),
        "model.encoder.kernel_size": config.get("conv_kernel_size", int, 31),
        "model.encoder.biases": config.get("use_bias", bool, True),
        "model.encoder.scale_input": config.get("xscaling", bool, True),
    }


def _context(config: Settings) -> dict[str, Any]:
    """How far Parakeet's encoder looks to either side."""
    usual = {
        "causal_downsampling": False,
        "conv_norm_type": "batch_norm",
        "conv_context_size": (None, [config.get("conv_kernel_size", int, 31) // 2] * 2),
    }
    config.expect_all(usual)
    local_frames = None
    if config.expect("self_attention_model", "rel_pos", "rel_pos_local_attn") == "rel_pos":
        config.expect("att_context_size", [-1, -1], None)
    else:
        local_frames = next(iter(config.get("att_context_size", list)), None)
        config.expect("att_context_size", [local_frames, local_frames])
    return {"model.encoder.local_frames": local_frames}


def head_settings(config: Settings) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings that its weights depend on, and those that it was trained and run under."""
    decoder, joint, decoding = map(config.section, ("decoder", "joint", "decoding"))
    if not joint:
        decoder.expect("_target_", f"{MODULES}.ConvASRDecoder")
        return {"model.head.kind": "ctc"}, {}
    usual = {"_target_": f"{MODULES}.RNNTDecoder", "normalization_mode": None, "blank_as_pad": True}
    decoder.expect_all(usual)
    joint.expect("_target_", f"{MODULES}.RNNTJoint")
    decoding.expect("big_blank_durations", None, [])
    predictor, joiner = decoder.section("prednet"), joint.section("jointnet")
    predictor.expect("rnn_hidden_size", -1, predictor.get("pred_hidden", int))
    settings = {
        "model.head.kind": "transducer",
        "model.head.predictor.width": predictor.get("pred_hidden", int),
        "model.head.predictor.layers": predictor.get("pred_rnn_layers", int),
        "model.head.joiner.width": joiner.get("joint_hidden", int),
        "model.head.joiner.activation": joiner.expect("activation", "relu", "tanh"),
    }
    greedy = decoding.section("greedy")
    most_symbols = greedy.get("max_symbols", int, 0) or greedy.get("max_symbols_per_step", int, 10)
    defaults = {
        "model.head.max_symbols_per_frame": most_symbols,
        "model.head.joiner.dropout": joiner.get("dropout", float, 0),
    }
    if joint.get("num_extra_outputs", int, 0):
        loss = config.section("loss").section("tdt_kwargs")
        durations = decoding.get("durations", list, []) or loss.get("durations", list)
        settings |= {"model.head.kind": "tdt", "model.head.durations": durations}
        for key in ("sigma", "omega"):
            defaults[f"model.head.loss.{key}"] = loss.get(key, float, 0)
    if ctc := config.section("aux_ctc"):
        share = min(max(ctc.get("ctc_loss_weight", float, 0.5), 0.01), 0.99)
        defaults["model.aux_heads.ctc.weight"] = round(share / (1 - share), 4)
    return settings, defaults
