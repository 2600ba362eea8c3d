# Each target sets up what it needs in .venv. Only Python 3.11 or later is assumed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo test test-slow lint

demo: $(VENV)/.installed
	$(BIN)/moorage plan -f examples/shop
	@echo
	$(BIN)/moorage explain train-ranker -n shop -f examples/shop

# ARGS goes to pytest: make test ARGS='-m "not cluster"'
test: $(VENV)/.installed-dev
	$(BIN)/pytest -q --numprocesses 2 -m "not slow" $(ARGS)

test-slow: $(VENV)/.installed-dev
	$(BIN)/pytest -q --numprocesses 2 -m slow $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Moorage needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@$(BIN)/python -m compileall -q src
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@$(BIN)/python -m compileall -q src
	@touch $(VENV)/.installed $@
