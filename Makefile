# Every target creates .venv when needed. `make install EXTRAS=gpu` in a fresh clone installs for CUDA.
PYTHON ?= python3
EXTRAS ?= cpu
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt

.PHONY: install demo test lint constraints

install: .venv/.installed

demo: .venv/.installed
	$(BIN)/tutelage demo

test: lint
	$(BIN)/pytest

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins what .venv holds now. Local tags such as +cpu go, as they exist on one index only.
constraints: .venv/.installed-dev
	echo '# The versions that the Makefile and the images install. Written by `make constraints`.' > constraints.txt
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+.*//' >> constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Tutelage needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[$(EXTRAS)]'
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[$(EXTRAS),ray,dev]'
	touch .venv/.installed $@
