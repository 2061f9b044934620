PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-system test-live lint chaos fuzz bench client lock bytecode

# For example: make demo PORT=8090 METRICS_PORT=9470
demo: $(READY)
	$(BIN)/rowmill demo $(if $(PORT),--port $(PORT)) $(if $(METRICS_PORT),--metrics-port $(METRICS_PORT)) $(ARGS)

# The tests mostly wait on servers, so more processes than cores pay off.
test: bytecode
	$(BIN)/pytest -n 3 $(ARGS)

test-system: bytecode
	$(BIN)/pytest -m system -n 2 $(ARGS)

test-live: $(READY)
	$(BIN)/pytest -m live -rs tests/live $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: bytecode
	$(BIN)/python -m tests.chaos $(ARGS)

fuzz: $(READY)
	$(BIN)/python -m tests.fuzz $(ARGS)

bench: bytecode
	$(BIN)/python -m bench $(ARGS)

client: $(READY)
	$(BIN)/python -m rowmill.api.client_source rowmill/client
	$(BIN)/python -m rowmill.api.declarations_stub rowmill/declarations.pyi
	$(BIN)/ruff format --quiet rowmill/client rowmill/declarations.pyi

lock: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --all-extras \
		--group dev --group bench --no-header --no-annotate --output-file requirements.lock

# Tests and benchmarks start many processes. Where PYTHONDONTWRITEBYTECODE is set, each would compile the source again.
bytecode: $(READY)
	$(BIN)/python -m compileall -q beat registry rowmill workers

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

$(READY): requirements.lock pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --requirement requirements.lock --editable .
	touch $@
