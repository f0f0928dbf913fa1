# Prepares the examples that are not Python: make -C examples js c
# `js` needs Node and npm. `c` needs Debian's libfann-dev and libcjson-dev.

CFLAGS ?= -O2 -Wall -Wextra

.PHONY: all js c
all: js c
js: js/node_modules
c: c/fann

# The examples run on the CPU, so no package needs its install script.
js/node_modules: js/package.json
	cd js && npm install --ignore-scripts --no-package-lock --no-audit --no-fund
	touch $@

c/fann: c/fann.c
	$(CC) $(CPPFLAGS) $(CFLAGS) $< -o $@ $(LDFLAGS) -ldoublefann -lcjson -lm
