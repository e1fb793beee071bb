PYTHON ?= python3
BIN := .venv/bin
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode
NEWEST := python3.15
PYTEST := pytest --dist worksteal
FAST := -m "not servers and not slow"

# The tests start hundreds of processes, which this variable would make compile their code anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-fast test-newest test-lowest test-servers test-image
.PHONY: check lock openapi clients bench drill programs

run: .venv/.run
	$(BIN)/jobledger serve --jobs examples/jobs.py --manifest examples/manifest.json $(ARGS)

# With ARGS, it runs only the tests that they select, and only once.
# Many tests wait for a process or a lease, so it takes five workers to keep two cores busy.
test: programs
	$(BIN)/$(PYTEST) -n 5 $(ARGS)
	$(if $(ARGS),,$(MAKE) --jobs 2 --output-sync test-newest test-lowest)

test-fast: .venv/.dev
	$(BIN)/$(PYTEST) -n 3 $(FAST) $(ARGS)

test-newest: .venv/newest/.installed
	.venv/newest/bin/$(PYTEST) -n 2 $(FAST) $(ARGS)

# The committed document is that of the locked pydantic: the lowest writes fewer descriptions.
test-lowest: .venv/lowest/.installed
	.venv/lowest/bin/$(PYTEST) -n 2 $(FAST) -k "not committed_document" $(ARGS)

test-servers: programs
	$(BIN)/python -m tests.servers.versions $(ARGS)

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
	$(LOCK) --all-extras --resolution lowest-direct pyproject.toml -o .venv/floors.txt --upgrade
	$(LOCK) --all-extras --group test -c .venv/floors.txt pyproject.toml -o requirements-lowest.txt

programs: .venv/.dev
	$(BIN)/python -m tests.servers.install

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.run: pyproject.toml requirements.txt | $(BIN)/uv
	$(INSTALL) --python $(BIN)/python -r requirements.txt -e .
	touch $@

.venv/.dev: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(INSTALL) --python $(BIN)/python -r requirements-dev.txt -e .
	touch $@

.venv/newest/.installed: pyproject.toml requirements-dev.txt tests/servers/programs.py | programs
	$(BIN)/uv venv --quiet --clear --python "$$($(BIN)/python -m tests.servers.programs $(NEWEST))" $(@D)
	$(INSTALL) --python $(@D) -c requirements-dev.txt -r requirements.txt --group test -e .
	touch $@

.venv/lowest/.installed: pyproject.toml requirements-lowest.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(INSTALL) --python $(@D) -r requirements-lowest.txt -e .
	touch $@
