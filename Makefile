PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo lab test test-lowest lint peers

demo: $(VENV)/.base
	@$(BIN)/dquant demo

# For example: make lab LAB_FLAGS='--no-browser --port=8890'
lab: $(VENV)/.lab
	JUPYTER_CONFIG_PATH='$(CURDIR)/lab' $(BIN)/jupyter-lab $(LAB_FLAGS)

test: $(VENV)/.dev
	$(BIN)/pytest

# Every "name>=version" of pyproject.toml, pinned at that version.
test-lowest:
	$(MAKE) VENV=.venv-lowest .venv-lowest/bin/python
	grep -oE '"[a-z][][a-z0-9-]*>=[0-9.]+"' pyproject.toml | grep -v setuptools \
		| sed -E 's/"|\[.*\]//g; s/>=/==/' > .venv-lowest/lowest.txt
	.venv-lowest/bin/python -m pip install --quiet uv
	.venv-lowest/bin/uv pip install --quiet --python .venv-lowest/bin/python \
		--constraint .venv-lowest/lowest.txt --editable '.[dev]'
	.venv-lowest/bin/pytest --ignore tests/test_install.py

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
