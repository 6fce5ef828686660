# Each target installs what it needs into $(VENV), at the versions in requirements.lock.
# ARGS goes to the target's program:  make run ARGS="--port 9000"

PYTHON ?= python3
VENV ?= .venv
DATA ?= data

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check \
	--constraint requirements.lock --editable

.PHONY: help run test lint format bench quality scale starters lock

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-8s %s\n", $$1, $$2 }' Makefile

run: $(VENV)/.installed ## Serve on http://127.0.0.1:8000
	@exec $(BIN)/bayesgate serve $(ARGS)

# The kernels are compiled once first, or every test process would compile them.
test: $(VENV)/.installed-test ## Run the tests; those that lack Postgres or Chromium skip
	$(BIN)/python -m bayesgate.server.warmup
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: $(VENV)/.installed-lint ## Check style, types and layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(VENV)/.installed-lint ## Fix what ruff can
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: $(VENV)/.installed-bench ## Measure speed against the baselines, on the sets in DATA; needs wrk
	$(BIN)/python -m benchmarks.speed "$(DATA)" $(ARGS)

quality: $(VENV)/.installed-bench ## Measure accuracy against the baselines, on the sets in DATA
	$(BIN)/python -m benchmarks.quality "$(DATA)" $(ARGS)

scale: $(VENV)/.installed-bench ## Time every route at a thousand and at a million samples
	$(BIN)/python -m benchmarks.scale "$(DATA)" $(ARGS)

starters: $(VENV)/.installed-starters ## Rebuild the starters from the sets in DATA
	$(BIN)/python -m starters "$(DATA)" $(ARGS)

lock: $(VENV)/.installed-lint ## Bring requirements.lock up to date; ARGS=--upgrade moves the pins
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.15 \
		--no-annotate --custom-compile-command "make lock" --output-file requirements.lock $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c "import sys; sys.version_info >= (3, 15) or \
		sys.exit('Python 3.15 or newer is needed. Name one: make PYTHON=python3.15 ...')"
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml requirements.lock | $(BIN)/pip
	@echo "Installing into $(VENV); the first time takes a minute or two."
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-%: pyproject.toml requirements.lock | $(BIN)/pip
	@echo "Installing the $* tools into $(VENV); the first time takes a minute or two."
	$(INSTALL) ".[$*]"
	@touch $@
