# Each target sets up what it needs in .venv.

# rocksdict has wheels for these versions only.
SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c '$(SUPPORTED)' 2>/dev/null && echo $$p && break; done)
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

pins: .venv/.tests
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file constraints.txt

clean:
	rm -rf .venv .tools dist .hypothesis .mypy_cache .pytest_cache .ruff_cache

.venv/.made:
	@test -n "$(PYTHON)" || { echo "Found no Python 3.11 to 3.14. Install one, or name it: make PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(INSTALL) 'pip>=25.1'
	@touch $@

.venv/.runs: .venv/.made pyproject.toml constraints.txt
	$(INSTALL) --editable .
	@touch $@

.venv/.tests: .venv/.made pyproject.toml constraints.txt
	$(INSTALL) --editable '.[faust,testing]' --group dev
	@touch $@ .venv/.runs
