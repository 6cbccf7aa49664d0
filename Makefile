# Each target sets up what it needs in .venv.

# rocksdict has no build for a newer Python.
VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# Tests mostly wait on brokers, so this pays even on two cores.
JOBS ?= 3
TESTS ?=
BENCH ?= ceiling

.PHONY: demo dev test chaos bench lint format pins clean

demo: .venv/.runs
	@$(BIN)/delay-plugin demo

dev: .venv/.runs
	@$(BIN)/delay-plugin dev

test: .venv/.tests
	$(BIN)/pytest --numprocesses $(JOBS) --dist loadfile $(TESTS)

chaos: .venv/.tests
	PYTHONPATH=tests $(BIN)/python -m chaos $(CHAOS)

bench: .venv/.tests
	$(BIN)/python -m benchmarks $(BENCH)

lint: .venv/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/.tests
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Needs no more than uv, since the old pins may not fit the new dependencies.
pins: .venv/.made
	$(INSTALL) uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version $(VERSION) \
		--upgrade --no-header --no-annotate --quiet --output-file constraints.txt

clean:
	rm -rf .venv .tools dist .hypothesis .mypy_cache .pytest_cache .ruff_cache

.venv/.made:
	@$(PYTHON) -c '' 2>/dev/null || { echo "Found no Python $(VERSION). Install it, or name it: make PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(INSTALL) 'pip>=25.1'
	@touch $@

.venv/.runs: .venv/.made pyproject.toml constraints.txt
	$(INSTALL) --editable .
	@touch $@

.venv/.tests: .venv/.made pyproject.toml constraints.txt
	$(INSTALL) --editable '.[faust,testing]' --group dev
	@touch $@ .venv/.runs
