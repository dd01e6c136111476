PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint check-install bench bench-conversations bench-libraries

demo: $(VENV)/.installed
	$(BIN)/plumb run examples/review/review.plumb --text \
		--input-file examples/review/input.txt --script examples/review/script.json

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 3 --dist worksteal -rsfE

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/plumb fmt --check $(wildcard frontend/_compiler/packaged/*.plumb examples/*/*.plumb)
	$(BIN)/mypy --strict kernel frontend _plumb_pytest.py
	$(BIN)/lint-imports

.PHONY: vscode test-vscode

vscode: editors/vscode/node_modules/.installed
	cd editors/vscode && npm run --silent package

test-vscode: editors/vscode/node_modules/.installed $(VENV)/.installed
	cd editors/vscode && PYTHON="$(abspath $(BIN))/python" npm test

.PHONY: docs

docs: $(VENV)/.installed-docs
	$(BIN)/python docs/_build/repository.py
	$(BIN)/zensical build --clean --strict

check-install:
	.ci/check-install $(PYTHON)

bench: $(VENV)/.installed-dev .venv-bench/.installed
	$(BIN)/python -m benchmarks.speed

bench-conversations: $(VENV)/.installed-dev .venv-bench/.installed
	$(BIN)/python -m benchmarks.conversations

bench-libraries: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.libraries

# The target is pip, as a failed `venv` leaves a python behind.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ $(VENV)/.installed

editors/vscode/node_modules/.installed: editors/vscode/package.json
	cd editors/vscode && npm install --ignore-scripts --no-audit --no-fund --loglevel error
	@touch $@

$(VENV)/.installed-docs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[docs]'
	@touch $@ $(VENV)/.installed

# The peers get the same Python and the same trio, and none of the project's other dependencies.
.venv-bench/.installed: benchmarks/speed/peers/requirements.txt $(VENV)/.installed
	$(BIN)/python -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --disable-pip-version-check --requirement $< \
		trio==$$($(BIN)/python -c 'import trio; print(trio.__version__)')
	@touch $@
