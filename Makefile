# Each target installs what it needs into $(VENV). PYTHON is 3.14 or later.
VENV ?= .venv
# The tests compare with BERTopic, which has no build for 3.15 yet.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/pip install
PYTEST := $(BIN)/pytest --numprocesses=logical --maxprocesses=4 --dist=loadfile --no-loadscope-reorder

.PHONY: demo lint check test compile

demo: $(VENV)/.installed-demo
	$(BIN)/sibe demo

lint: $(VENV)/.installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

# The tests that are quick, and download nothing.
check: lint
	HF_HUB_OFFLINE=1 JAX_COMPILATION_CACHE_DIR=$(abspath $(VENV))/xla-cache $(PYTEST) @tests/quick.txt

test: lint
	$(PYTEST) --durations=20

# The `compile` extra stays in a folder of its own: with no GPU, JAX would complain of it at every start.
compile: $(VENV)/.installed-test
	$(INSTALL) --upgrade --target $(VENV)/gpu-compiler nvidia-cuda-nvcc \
		jax-cuda13-plugin==$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)')
	PYTHONPATH=$(VENV)/gpu-compiler JAX_PLATFORMS=cpu $(BIN)/pytest tests/tools/test_compile_for.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "Python 3.14 or later is needed: set PYTHON.")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-demo: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-test: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[dev,torch,bertopic]'
	touch $@
