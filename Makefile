PYTHON ?= python3
BIN := .venv/bin
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate

.PHONY: run test test-fast test-image check lock openapi clients bench drill programs

run: .venv/.run
	$(BIN)/jobledger serve --jobs examples/jobs.py --manifest examples/manifest.json $(ARGS)

test: programs
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

test-fast: .venv/.dev
	$(BIN)/pytest -n 3 --dist worksteal -m "not servers and not slow" $(ARGS)

test-image: .venv/.dev
	$(BIN)/pytest tests/deploy/check_image.py $(ARGS)

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

openapi: .venv/.dev
	$(BIN)/python -m openapi.generate document

clients: programs
	$(BIN)/python -m openapi.generate clients build/clients

bench: programs
	$(BIN)/python -m benchmarks $(ARGS)

drill: programs
	$(BIN)/python -m tests.drill $(ARGS)

lock: $(BIN)/uv
	$(LOCK) --all-extras --group dev pyproject.toml -o requirements-dev.txt
	$(LOCK) --all-extras -c requirements-dev.txt pyproject.toml -o requirements.txt

# The tests start hundreds of processes, which PYTHONDONTWRITEBYTECODE would make compile anew.
programs: .venv/.dev
	$(BIN)/python -m compileall -q service adapters
	$(BIN)/python -m tests.servers.install

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.run: pyproject.toml requirements.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements.txt -e .
	touch $@

.venv/.dev: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements-dev.txt -e .
	touch $@
