PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.dev
PYTEST := $(BIN)/pytest -n 2 --dist worksteal
SANITIZED := build/sanitized
FUZZED := build/fuzz
SECONDS ?= 60
FUZZING := -max_total_time=$(SECONDS) -timeout=10 -max_len=30000 -artifact_prefix=$(FUZZED)/

.PHONY: demo test test-slow test-oldest docs lint sanitize fuzz install-check bench

demo: $(READY)  # make demo FOLDER=path/to/images uses your own
	$(BIN)/fastvision demo $(if $(FOLDER),"$$FOLDER")

test: $(READY)
	$(PYTEST) -m "not slow"
	$(PYTEST) -m "not slow" tests_tensorflow

test-slow: $(READY)  # those that start processes with a framework, or take several seconds
	$(PYTEST) -m slow
	$(PYTEST) -m slow tests_tensorflow

test-oldest: $(READY)  # `make test` with the oldest versions that pyproject.toml allows
	mkdir -p build && $(BIN)/python tests/oldest_versions.py > build/oldest.txt
	PIP_CONSTRAINT=$(abspath build/oldest.txt) $(MAKE) test VENV=.venv-oldest

docs: $(READY)  # the manual and the API reference, in build/manual
	$(BIN)/mkdocs build -q

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/python tests/private_imports.py fastvision

sanitize: $(READY)  # the C extension's tests under ASan and UBSan; needs gcc on Linux
	rm -rf $(SANITIZED) && mkdir -p $(SANITIZED) && cp -a fastvision tests pyproject.toml $(SANITIZED)
	CC=gcc CFLAGS="-g -fno-wrapv -fsanitize=address,undefined -fno-sanitize-recover=all" \
		$(BIN)/python setup.py -q build_ext --force --build-lib $(SANITIZED) --build-temp $(SANITIZED)/objects
	nm -D $(SANITIZED)/fastvision/image/_native*.so | grep -q __asan_
	cd $(SANITIZED) && LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc $(abspath $(BIN))/python -m pytest --capture=sys \
		tests/native tests/gpu -k 'not compile and not unknown_gpu'

fuzz: $(READY)  # SECONDS for each target; needs clang with libFuzzer
	$(BIN)/pip install -q atheris
	$(BIN)/python -m fuzz.seeds $(FUZZED)
	for target in parser gpu; do \
		clang -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -ffp-contract=off -fno-strict-aliasing \
			-Icsrc -Ifastvision/image/gpu/kernels -o $(FUZZED)/$$target fuzz/$$target.c \
			$(filter-out csrc/module.c,$(wildcard csrc/*.c)) -lm && $(FUZZED)/$$target $(FUZZING) $(FUZZED)/jpeg || exit; done
	for target in jpeg tfrecord tar pack; do \
		$(BIN)/python -m fuzz.readers $$target $(FUZZING) $(FUZZED)/$$target || exit; done

install-check: $(READY)  # make install-check EXTRAS="numpy torch tensorflow" SOURCES="wheel git"
	$(BIN)/python tests/install/check.py --extras $(or $(EXTRAS),numpy) --sources $(or $(SOURCES),wheel)

bench: $(READY)  # make bench FOLDER=path/to/jpegs
	$(BIN)/pip install -q -e ".[bench]"
	$(BIN)/fastvision bench "$$FOLDER"

$(READY): pyproject.toml setup.py $(wildcard csrc/* fastvision/image/gpu/kernels/*.h)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
