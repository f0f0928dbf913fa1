PYTHON ?= python3
BIN := .venv/bin
SOURCE := impl oracles properties harness

.PHONY: run test lint examples libraries benchmark

run: .venv/linked
	$(BIN)/backcheck selftest
	$(BIN)/backcheck check examples/numpy_network.py --no-corpus

# One thread each, since the tests themselves run side by side.
test: .venv/linked
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto

lint: .venv/linked
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p backcheck

# Needs Node, and Debian's libcjson-dev and libfann-dev. Without it those tests are skipped.
examples:
	$(MAKE) -C examples js c

# The verdicts on Liger, dlib and TensorFlow.js. Needs Node, g++, Debian's libdlib-dev, and 1 GB.
libraries: .venv/linked
	$(MAKE) -C examples libraries

benchmark: .venv/linked
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/speed.py

.venv/installed: requirements-dev.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@

# A strict editable install links each file, so it is repeated when a folder gains or loses one.
.venv/linked: .venv/installed pyproject.toml $(shell find $(SOURCE) -type d -not -name __pycache__)
	$(BIN)/pip install --quiet -e . --config-settings editable_mode=strict
	touch $@
