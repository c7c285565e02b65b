PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.dev
SANITIZED := build/sanitized

.PHONY: demo test lint sanitize bench

demo: $(READY)  # make demo FOLDER=path/to/images uses your own
	$(BIN)/fastvision demo $(if $(FOLDER),"$$FOLDER")

test: $(READY)
	$(BIN)/pytest -n 2
	$(BIN)/pytest -n 2 tests_tensorflow

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

sanitize: $(READY)  # the C extension's tests under ASan and UBSan; needs gcc on Linux
	rm -rf $(SANITIZED) && mkdir -p $(SANITIZED) && cp -a fastvision tests pyproject.toml $(SANITIZED)
	CC=gcc CFLAGS="-g -fno-wrapv -fsanitize=address,undefined -fno-sanitize-recover=all" \
		$(BIN)/python setup.py -q build_ext --force --build-lib $(SANITIZED) --build-temp $(SANITIZED)/objects
	nm -D $(SANITIZED)/fastvision/image/_native*.so | grep -q __asan_
	cd $(SANITIZED) && LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc $(abspath $(BIN))/python -m pytest --capture=sys tests/native

bench: $(READY)  # make bench FOLDER=path/to/jpegs
	$(BIN)/pip install -q -e ".[bench]"
	$(BIN)/python -m benchmarks.loaders "$$FOLDER"

$(READY): pyproject.toml setup.py $(wildcard csrc/*)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
