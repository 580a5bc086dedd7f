PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo lab test lint peers

demo: $(VENV)/.base
	@$(BIN)/dquant demo

# For example: make lab LAB_FLAGS='--no-browser --port=8890'
lab: $(VENV)/.lab
	JUPYTER_CONFIG_PATH='$(CURDIR)/lab' $(BIN)/jupyter-lab $(LAB_FLAGS)

test: $(VENV)/.dev
	$(BIN)/pytest

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# What the benchmarks compare against. Needs Python 3.12 or later.
peers: $(VENV)/.peers

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "dquant needs Python 3.11 or later: pass PYTHON=python3.11 to make.")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.dev $(VENV)/.lab $(VENV)/.peers: $(VENV)/.%: $(VENV)/.base
	$(INSTALL) '.[$*]'
	touch $@
