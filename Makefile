PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint clean

# Needs no framework: the example's weights are random, and ckptfix only reads its scripts.
demo: $(VENV)/.demo
	mkdir -p build/demo
	$(BIN)/python examples/make_checkpoint.py examples/old.py build/demo/old.safetensors
	$(BIN)/ckptfix examples/old.py examples/new.py build/demo/old.safetensors build/demo/new.safetensors --force

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

clean:
	rm -rf $(VENV) build dist *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e . safetensors
	touch $@

$(VENV)/.test: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[test]"
	touch $@
