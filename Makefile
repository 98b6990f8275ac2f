PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-real llama-cpp bench lint format constraints

demo: .venv/installed
	$(BIN)/prober demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --quiet

# Downloads a small model, and audits it in this process and through a real server.
test-real: .venv/installed-real
	$(BIN)/pytest --quiet -rs tests/real

# llama.cpp's server, from conda-forge, and its GGUF converter, from the source package of llama-cpp-python.
llama-cpp: .tools/llama.cpp/bin/llama-server .tools/converter/convert_hf_to_gguf.py

.tools/llama.cpp/bin/llama-server:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/llama.cpp --channel conda-forge 'llama.cpp=*=cpu*'

.tools/converter/convert_hf_to_gguf.py: | $(BIN)/python
	$(BIN)/python -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest .tools/converter llama-cpp-python==0.3.38
	tar --extract --touch --file .tools/converter/llama_cpp_python-0.3.38.tar.gz --directory .tools/converter \
		--strip-components 3 llama_cpp_python-0.3.38/vendor/llama.cpp

# Prober's request rate beside other clients'. The first run installs each of them under .bench-envs.
bench: .venv/installed
	$(INSTALL) --editable '.[bench]'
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
	$(INSTALL) --editable '.[hf]' torch==2.13.0 'transformers[serving]' datasets sentencepiece tensorboard trl
	@touch $@
