# Each target first installs what it needs into $(VENV). ARGS goes to the command that it runs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: serve test lint format integration conformance bench

serve: $(VENV)/.has-fusewire
	$(BIN)/fusewire serve $(ARGS)

test: $(VENV)/.has-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 $(ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.has-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# These start a browser, Ray, an S3 server and other projects' clients. `chromium` and SeaweedFS's `weed` must be on PATH.
integration: $(VENV)/.has-integration .venv-clients/.has-clients
	$(BIN)/pytest tests/integration tests/service/test_stock_clients.py $(ARGS)

conformance: $(VENV)/.has-dev
	$(BIN)/python -m tests.conformance $(ARGS)

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-fusewire: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@

# Other projects' clients need older libraries than the service does.
.venv-clients/.has-clients:
	$(PYTHON) -m venv .venv-clients
	.venv-clients/bin/python -m pip install --quiet "tritonclient[http]" kserve openapi-python-client pytest
	@touch $@
