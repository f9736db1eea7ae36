PYTHON ?= python3
RIG ?= sim
BIN := .venv/bin

.PHONY: setup demo test lint docs bench libiio

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/ris-testbed demo --rig $(RIG)

test: setup libiio
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual with its generated reference, in build/manual/index.html.
docs: setup
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build --strict

bench: setup
	$(BIN)/python -m tests.benchmarks.speed $(ONLY)

# The driver tests talk to the emulators through the real libiio.
libiio:
	@command -v iio_info >/dev/null \
	|| { [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null && apt-get update -qq && apt-get install -y -qq libiio0 libiio-utils; } \
	|| echo "libiio is missing, so the driver tests will be skipped. Debian, Ubuntu: sudo apt install libiio0 libiio-utils. Others: docs/bench.md"
