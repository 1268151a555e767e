PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/pytest -q --numprocesses 3 --dist worksteal
SYSTEM := tests/docs tests/node_agent/agent $(addprefix tests/orchestrator/,deploy fleet runners studies watch report/test_report_page.py)

.PHONY: demo install test test-system test-slow lint bench

demo: .venv/installed
	$(BIN)/consensor run demo --on mqtt

install: .venv/installed

test: .venv/installed-dev
	$(PYTEST) $(addprefix --ignore=,$(SYSTEM))

test-system: .venv/installed-dev
	$(PYTEST) $(SYSTEM)

test-slow: .venv/installed-dev
	$(BIN)/pytest -q -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $@ .venv/installed
