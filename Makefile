PYTHON ?= python3
VENV ?= .venv
# JAX compiles for a GPU without one from 0.11 on, which needs Python 3.12.
COMPILER_PYTHON ?= python3.12
BIN := $(VENV)/bin
# Byte-compiling every installed file takes minutes, so Python keeps only those that it imports.
PIP_OPTIONS := --quiet --no-compile --constraint constraints.txt
PIP := $(BIN)/python -m pip install $(PIP_OPTIONS)
unexport PYTHONDONTWRITEBYTECODE
CONFIG ?= sokoban
TORCH := torch==2.13.0
# XLA's older CPU code generator compiles much faster. The full suite keeps the one that users get.
QUICK_XLA := --xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false
QUICK_PYTEST := XLA_FLAGS="$(QUICK_XLA)" $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: train test test-slow test-full gpu gpu-compiler lint install install-dev

train: install
	$(BIN)/python scripts/train.py --config $(CONFIG) $(ARGS)

test: install-dev
	$(QUICK_PYTEST) -m "not slow and not full and not gpu" $(ARGS)

test-slow: install-dev
	$(QUICK_PYTEST) -m "slow and not full" $(ARGS)

test-full: gpu-compiler test test-slow
	@# It compiles a planner, which takes minutes.
	$(PIP) --editable '.[alfworld]'
	$(BIN)/python -m pytest -m full $(ARGS)
	@# Gradients once more, compiled as they are for users.
	XLA_FLAGS= $(BIN)/python -m pytest tests/training/test_gradients.py tests/training/test_update.py \
		-k "gradient_match or matches_peft or same_bits"

# See docs/gpu.md. It installs nothing, and takes the Python at hand unless there is a .venv.
GPU_PYTHON := $(if $(filter file,$(origin PYTHON)),$(or $(wildcard $(BIN)/python),$(PYTHON)),$(PYTHON))
gpu:
	@$(GPU_PYTHON) -m vagen_jax.benchmarks.gpu_check --parts="$$PARTS" $${REPORT:+"--report=$$REPORT"} \
		$(if $(filter-out 0,$(REHEARSAL)),--rehearsal) $(ARGS)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed
install-dev: $(VENV)/.installed-dev
gpu-compiler: $(VENV)/gpu-compiler/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
		"Python 3.11 or later is needed; try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	touch $@

# PyTorch's default Linux build brings gigabytes of CUDA. If pip has no CPU build, uv finds one.
$(VENV)/.installed-dev: $(VENV)/.installed
	$(PIP) '$(TORCH)+cpu' 2>/dev/null || \
		{ $(PIP) uv && $(BIN)/uv pip install --python $(BIN)/python --torch-backend cpu '$(TORCH)'; } || \
		{ echo "PyTorch's CPU build is out of reach. Any build will do: $(BIN)/pip install $(TORCH)"; exit 1; }
	$(PIP) --editable '.[dev]'
	@# The tests read Qwen's vocabulary from this package's files, and never import it.
	$(PIP) --no-deps qwen-agent
	@# They would replace gymnax and pygame-ce with other packages of the same import name.
	$(PIP) --no-deps craftax popgym-arcade
	@# The TPU compiler, kept apart so that nothing but its tests goes looking for a TPU.
	$(PIP) --upgrade --no-deps --target $(VENV)/tpu libtpu || \
		echo "warning: libtpu could not be installed, so the tests that compile for TPUs will be skipped"
	touch $@

# For `plan`, which finds it here. It is kept apart, since a CUDA build of JAX looks for a card.
$(VENV)/gpu-compiler/.installed: $(VENV)/.installed
	PYENV_VERSION=3.12 $(COMPILER_PYTHON) -m venv $(VENV)/gpu-compiler || \
		{ echo "Python 3.12 or later is needed; name one with COMPILER_PYTHON=python3.13"; exit 1; }
	$(VENV)/gpu-compiler/bin/python -m pip install $(PIP_OPTIONS) --editable '.[cuda13]'
	touch $@
