PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test test-slow test-extras accelerator-check docs lint format

run: $(VENV)/.installed
	$(BIN)/credax train --config=experiments/configs/corridor_tally.py

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test-slow: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m slow

# In an environment of their own, since they take minutes to compile and pin others.
test-extras: $(VENV)-extras/.installed
	$(VENV)-extras/bin/pytest -k "alfworld or gem or real_game or eval_file" \
		tests/tasks/env/test_benchmarks.py tests/tasks/env/test_states.py \
		tests/traces/test_trials.py tests/traces/test_evaluation_logs.py

accelerator-check: $(VENV)/.installed-dev
	$(BIN)/python -m experiments.accelerator.check

docs: $(VENV)/.installed-dev
	$(BIN)/python -m experiments.reference
	$(BIN)/mkdocs build --strict

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(VENV)/.installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)-extras/.installed: setup.py
	$(PYTHON) -m venv $(VENV)-extras
	$(VENV)-extras/bin/pip install --quiet --only-binary=textworld \
		--editable ".[alfworld,gem,inspect,openai,pandas,parquet]" chex psutil pytest
	touch $@

$(VENV)/.installed: setup.py | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: setup.py Makefile | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/pip install --quiet --no-deps --ignore-requires-python verl==0.9.1
	touch $@ $(VENV)/.installed
