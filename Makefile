PYTHON ?= python3
BIN := .venv/bin
SOURCE := impl oracles properties harness

# On Linux, PyPI's PyTorch brings about 3 GB of CUDA packages. To have those, set this to nothing.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
TORCH := $(shell grep -o '^torch==[^ ]*' requirements-dev.txt)

# Any Python can run this, however old.
NEW_ENOUGH := import sys; sys.version_info >= (3, 11) or sys.exit( \
	"backcheck needs Python 3.11 or newer, and $(PYTHON) is %d.%d. " % sys.version_info[:2] \
	+ "Name another, as in: make run PYTHON=python3.12")
# faulthandler sets one deadline for the whole request, where a timeout would hold for each address.
REACHABLE := import faulthandler, sys, urllib.request; \
	faulthandler.dump_traceback_later(5, exit=True); urllib.request.urlopen(sys.argv[1])
UNUSABLE := $(shell $(BIN)/python -c 'import pip; $(NEW_ENOUGH)' 2>/dev/null || echo yes)

.PHONY: run test lint examples libraries benchmark environment

# The selftest, a pass, and the diagnosis of a planted fault, for which the exit code must be 1.
run: .venv/linked
	$(BIN)/backcheck selftest
	$(BIN)/backcheck check examples/rms_norm.py:right --no-corpus
	$(BIN)/backcheck check examples/rms_norm.py:faulty --no-corpus; test $$? = 1

# One thread each, since the tests themselves run side by side.
test: .venv/linked
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal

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
	$(BIN)/python benchmarks/operations_accuracy.py
	$(BIN)/python benchmarks/operations_speed.py

environment:
	@$(PYTHON) -c '$(NEW_ENOUGH)'
	$(PYTHON) -m venv --clear .venv

# Only PyTorch itself comes from its index. What it needs comes with the rest, from the usual one.
.venv/installed: requirements-dev.txt $(if $(UNUSABLE),environment)
	@$(BIN)/python -c '$(REACHABLE)' '$(TORCH_INDEX)/torch/' 2>/dev/null \
		&& $(BIN)/pip install --no-deps --index-url '$(TORCH_INDEX)' $(TORCH) \
		|| echo "PyTorch's CPU index is not available. The usual build can be a download of 3 GB."
	$(BIN)/pip install -r requirements-dev.txt
	touch $@

# A strict editable install links each file, so it is repeated when a folder gains or loses one.
.venv/linked: .venv/installed pyproject.toml $(shell find $(SOURCE) -type d -not -name __pycache__)
	$(BIN)/pip install -e . --config-settings editable_mode=strict
	touch $@
