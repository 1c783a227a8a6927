PYTHON ?= python3
BIN := .venv/bin
# More workers than cores, because most tests wait for a server or a timeout.
WORKERS ?= 4
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS)
# The tests start hundreds of Python processes. Without cached bytecode, each one compiles all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-real lint bench generate

demo: .venv/.installed
	$(BIN)/a2a-gateway demo $(ARGS)

test: .venv/.installed-dev
	scripts/install-system-packages
	$(PYTEST) --dist loadgroup $(ARGS)

# The network tests time a close to within 200 ms, so nothing else runs beside them.
test-real: .venv/.installed-dev
	scripts/install-system-packages chromium firefox-esr buildah debootstrap
ifdef TESTS
	$(PYTEST) --dist loadgroup $(TESTS) $(ARGS)
else
	$(PYTEST) --dist loadgroup tests/real --ignore tests/real/network $(ARGS)
	$(PYTEST) --dist load tests/real/network $(ARGS)
endif

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Needs Python 3.11 or later: set PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed

generate: .venv/.installed
	$(BIN)/python scripts/generate.py

bench: .venv/.installed-dev
	$(BIN)/python -m benchmarks $(ARGS)
