PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
# Real corpora for the slow tests and the benchmarks; those that need one skip without it.
export ELOCUTE_TEST_DATA ?= $(abspath ../shared/data)
BIN := $(VENV)/bin
IN_PEERS := PYTHONPATH=src:. $(PEERS)/bin/python
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist loadfile --maxprocesses 8

.PHONY: demo test test-thorough test-slow test-gpu fuzz lint docs site bench bench-gpu bench-training
.PHONY: bench-finetuning bench-transcribing
.PHONY: test-newest test-lowest test-lowest-onnx gpu-bundle gpu-report gpu-rehearsal

demo: $(VENV)/.demo
	$(BIN)/elocute demo

test: $(VENV)/.dev
	$(PYTEST) -m 'not slow and not thorough'

test-thorough: $(VENV)/.dev
	$(PYTEST) -m 'thorough and not slow'

# The README's commands and the audio decoders, as installed at each end of the version ranges.
test-newest test-lowest: test-%: .venv-%/.ready
	.venv-$*/bin/pip install --quiet --no-deps .
	OMP_NUM_THREADS=1 .venv-$*/bin/pytest -q -m '' tests/test_readme.py tests/data/test_audio.py \
	    -k 'test_readme or container or picture or joined'

test-lowest-onnx: .venv-lowest-onnx/.ready
	OMP_NUM_THREADS=1 .venv-lowest-onnx/bin/pytest -q tests/pretrained/test_exports.py

test-slow: test-lowest test-lowest-onnx $(VENV)/.dev $(PEERS)/.installed .venv-litert/.ready .venv-tpu/.ready .venv-paddle/.ready .venv-nemo/.ready \
           .venv-mediapipe/.ready
	$(IN_PEERS) -m pytest -q tests/loss/test_logits.py -k torchaudio
	MEDIAPIPE_PYTHON=$(abspath .venv-mediapipe/bin/python) .venv-litert/bin/pytest -q -m slow \
	    tests/export/test_litert.py tests/export/test_mediapipe.py tests/engine/test_optimizers.py
	.venv-tpu/bin/pytest -q -m slow tests/parallel/test_xla.py
	PADDLE_PYTHON=$(abspath .venv-paddle/bin/python) NEMO_PYTHON=$(abspath .venv-nemo/bin/python) \
	    $(BIN)/pytest -q -m slow

FUZZ_SECONDS ?= 60
fuzz: $(VENV)/.dev
	$(BIN)/pip install --quiet atheris
	for name in $$($(BIN)/python -m tests.fuzz); do \
	    $(BIN)/python -m tests.fuzz $$name -max_total_time=$(FUZZ_SECONDS) || exit; done

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.dev
	$(BIN)/python -m tests.manual

site: $(VENV)/.dev
	$(BIN)/mkdocs build

bench: $(PEERS)/.installed $(VENV)/.demo
	mkdir -p build
	$(BIN)/python -m benchmarks.loss.trained $(ELOCUTE_TEST_DATA)/mboshi build
	$(IN_PEERS) -m benchmarks.loss --trained build --json build/loss.json
	$(IN_PEERS) -m benchmarks.loss.plot build/loss.json build/loss.svg

bench-training: $(VENV)/.dev $(PEERS)/.installed
	$(BIN)/python -m benchmarks.engine $(ELOCUTE_TEST_DATA)/an4/train.jsonl
	$(IN_PEERS) -m benchmarks.mlperf_step
	$(BIN)/python -m benchmarks.start_up
	$(BIN)/python -m benchmarks.data $(ELOCUTE_TEST_DATA)/librispeech/sample.jsonl
	$(BIN)/python -m benchmarks.pretraining $(ELOCUTE_TEST_DATA)/wikitext/train.txt
	$(BIN)/python -m benchmarks.data_parallel $(ELOCUTE_TEST_DATA)/wikitext/train.txt
	$(BIN)/python -m benchmarks.saving $(ELOCUTE_TEST_DATA)/wikitext/train.txt
	$(BIN)/python -m benchmarks.whisper $(ELOCUTE_TEST_DATA)/speechocean
	$(BIN)/python -m benchmarks.steps peak $(ELOCUTE_TEST_DATA)
	$(BIN)/python -m benchmarks.steps shared $(ELOCUTE_TEST_DATA)
	$(BIN)/python -m benchmarks.tagging $(ELOCUTE_TEST_DATA)/wnut17
	$(BIN)/python -m benchmarks.nemotron $(ELOCUTE_TEST_DATA)/librispeech/sample.jsonl
	$(BIN)/python -m benchmarks.qwen3_asr $(ELOCUTE_TEST_DATA)/speechocean/train.jsonl
	$(BIN)/python -m benchmarks.parakeet loss
	$(BIN)/python -m benchmarks.parakeet step $(ELOCUTE_TEST_DATA)/librispeech/sample.jsonl

bench-finetuning: $(VENV)/.dev
	$(BIN)/python -m benchmarks.finetuning build/finetuning

MODEL ?= openai/whisper-base
bench-transcribing: $(VENV)/.dev
	$(BIN)/python -m benchmarks.transcribing $(MODEL) $(ELOCUTE_TEST_DATA) build/exports/$(notdir $(MODEL))

GPU_PYTHON ?= 3.12
gpu-bundle: $(VENV)/.demo
	$(BIN)/python -m benchmarks.gpu.bundle pack build/gpu $(ELOCUTE_TEST_DATA)/mboshi --python $(GPU_PYTHON)

# These use the machine's own Python, which should have a CUDA build of torch (and pytest, to test).
gpu-rehearsal: REPORT_FLAGS := --rehearse
gpu-report gpu-rehearsal:
	$(PYTHON) -m benchmarks.gpu.bundle unpack build/gpu build/gpu-unpacked
	PYTHONPATH=src:build/gpu-unpacked $(PYTHON) -m benchmarks.gpu build/gpu-unpacked/mboshi $(REPORT_FLAGS)

test-gpu:
	$(PYTHON) -c 'import torch; torch.cuda.init()'
	$(PYTHON) -m pytest -q -m gpu tests/loss tests/speech/test_gpu.py

bench-gpu:
	PYTHONPATH=src $(PYTHON) -m benchmarks.loss --shapes gpu

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e '.[demo]'
	touch $@

$(VENV)/.dev: $(VENV)/.demo
	$(BIN)/pip install --quiet -c constraints.txt -e '.[datasets,demo,hub,lhotse,mlflow,onnx,remote,serve,synthesize,tensorboard,tune,wandb,dev]'
	touch $@

$(PEERS)/.installed: benchmarks/install_peers.sh
	PYTHON=$(PYTHON) benchmarks/install_peers.sh $(PEERS)
	touch $@

# conda-forge has each Python with a CPU build of torch. All else is what pip resolves.
CONDA := micromamba create --quiet --yes --override-channels --channel conda-forge pip
.venv-newest/.ready: pyproject.toml
	$(CONDA) --prefix ./$(@D) python pytorch-cpu
	$(@D)/bin/pip install --quiet '.[hub,demo]' pytest
	touch $@

EXTRAS_lowest := hub,demo
EXTRAS_lowest-onnx := hub,onnx
.venv-lowest/.ready .venv-lowest-onnx/.ready: .venv-%/.ready: pyproject.toml
	mkdir -p build
	$(PYTHON) -m tests.lowest $(EXTRAS_$*) > build/$*.txt
	$(CONDA) --prefix ./$(@D) python=3.11 "pytorch-cpu=$$(sed -n 's/^torch==//p' build/$*.txt)"
	$(@D)/bin/pip install --quiet -c build/$*.txt '.[$(EXTRAS_$*)]' pytest
	touch $@

# These cannot share an environment with the rest.
PACKAGES_litert := -c constraints.txt -e '.[litert,hub]' pytest optax
PACKAGES_tpu := -e '.[tpu]' pytest
PACKAGES_nemo := 'nemo_toolkit[asr]'
PACKAGES_mediapipe := mediapipe
PACKAGES_paddle := paddlepaddle setuptools
.venv-%/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet $(PACKAGES_$*)
	touch $@
