PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-real bench lint format constraints

demo: .venv/installed
	$(BIN)/prober demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --quiet

# Downloads a small model, and audits it in this process and through a real server.
test-real: .venv/installed-real
	$(BIN)/pytest --quiet tests/real

# Prober's request rate beside other clients'. The first run installs each of them under .bench-envs.
bench: .venv/installed
	$(BIN)/python bench/throughput.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Pins what is installed now. Upgrade packages in .venv, run the tests, then run this.
constraints:
	$(BIN)/python -m pip list --format freeze --exclude-editable --exclude pip --exclude setuptools --exclude uv \
		| sed 's/+.*//' > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Prober needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/installed

.venv/installed-real: .venv/installed-dev
	$(INSTALL) --editable '.[hf]' torch==2.13.0 'transformers[serving]'
	@touch $@
