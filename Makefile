PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint constraints

demo: .venv/.serving
	$(BIN)/retinode demo

test: .venv/.development
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs uv. The pins hold for every platform, and for Python 3.11 to 3.13.
constraints:
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml --output-file constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit("Retinode needs Python 3.11 to 3.13. Try: make $(MAKECMDGOALS) PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.serving: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Retinode into .venv. The first time takes a minute or two."
	$(INSTALL) .
	@touch $@

.venv/.development: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Retinode, TensorFlow and the test tools into .venv. The first time takes a few minutes."
	$(INSTALL) '.[train,dev]'
	@touch $@ .venv/.serving
