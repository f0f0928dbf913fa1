# Prepares the examples that need more than backcheck's own environment.
#
#   js         needs Node and npm
#   c          needs Debian's libfann-dev and libcjson-dev
#   dlib       needs g++ and Debian's libdlib-dev
#   triton     installs Triton and Liger into site-packages/, which takes 1 GB
#   libraries  prepares Liger, dlib and TensorFlow.js, and asserts their verdicts

CFLAGS ?= -O2 -Wall -Wextra
CXXFLAGS ?= -O1 -Wall -Wextra
PIP ?= ../.venv/bin/pip
PYTEST ?= ../.venv/bin/pytest

.PHONY: all js c dlib triton libraries
all: js c
js: js/node_modules
c: c/fann
dlib: c/dlib.so
triton: site-packages/installed

libraries: js dlib triton
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(PYTEST) test_libraries.py

# The examples run on the CPU, so no package needs its install script.
js/node_modules: js/package.json
	cd js && npm install --ignore-scripts --no-package-lock --no-audit --no-fund
	touch $@

c/fann: c/fann.c
	$(CC) $(CPPFLAGS) $(CFLAGS) $< -o $@ $(LDFLAGS) -ldoublefann -lcjson -lm

c/dlib.so: c/dlib.cpp
	$(CXX) $(CPPFLAGS) $(CXXFLAGS) -shared -fPIC $< -o $@ $(LDFLAGS) -ldlib

# Without --no-deps, Liger would bring a second PyTorch.
site-packages/installed: requirements.txt
	rm -rf site-packages
	$(PIP) install --quiet --no-deps --no-compile --target site-packages -r $<
	touch $@
