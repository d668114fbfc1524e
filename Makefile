# `make demo` and `make test` each install what they need into $(VENV). PYTHON is 3.11 or later.
VENV ?= .venv
PYTHON ?= python3
BIN := $(VENV)/bin

.PHONY: demo test

demo: $(VENV)/.installed-demo
	$(BIN)/sibe demo

test: $(VENV)/.installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses=logical --maxprocesses=4 --dist=loadfile

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON.")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-demo: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

# The comparisons with PyTorch are made against this release.
$(VENV)/.installed-test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[dev,torch,bertopic]' torch==2.13.0
	touch $@
