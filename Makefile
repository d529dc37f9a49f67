BIN := .venv/bin
PYTHON ?= $(if $(wildcard $(BIN)/pip),$(BIN)/python,python3)
PYTEST := $(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder
INSTALLED := .venv/.installed
QUICKSTART := $(BIN)/python -m tritonup_cli.quickstart
# Compiling every module takes longer than installing it. Python keeps those that it imports, if it may.
LAZY := $(if $(PYTHONDONTWRITEBYTECODE),,--no-compile)
INSTALL ?= $(BIN)/python -m pip install --quiet $(LAZY)
IS_NEW = $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "error: tritonup needs Python 3.11 or newer. Name one: make up PYTHON=python3.12")'

.PHONY: up down setup test test-all unit lint docs lock triton-runs-here
.NOTPARALLEL:

up: triton-runs-here $(INSTALLED)
	@$(QUICKSTART) up

down: $(INSTALLED)
	@$(QUICKSTART) down

setup: $(INSTALLED)
	@$(QUICKSTART) setup

test: setup
	$(PYTEST) -m "not exhaustive"

test-all: setup
	$(PYTEST)

unit: $(INSTALLED)
	$(BIN)/pytest -m "not integration"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/python -m tritonup.settings.reference > docs/reference/settings.md

lock: $(INSTALLED)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-annotate \
		--custom-compile-command 'make lock' pyproject.toml -o requirements.lock

triton-runs-here:
	@$(IS_NEW)
	@$(PYTHON) -B -m tritonup.computer

$(INSTALLED): pyproject.toml requirements.lock
	@$(IS_NEW)
	@echo "Installing tritonup into .venv; the first time takes a minute or two"
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(INSTALL) --requirement requirements.lock --editable .
	@touch $@
