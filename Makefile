PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
PEOPLE := $(BIN)/people

.PHONY: demo test test-lowest docs

demo: $(VENV)/.installed
	$(PEOPLE) train gender
	$(PEOPLE) train politics
	$(PEOPLE) eval gender politics --split test
	$(PEOPLE) predict gender age=30 state=oklahoma income=40000 politics=moderate
	$(PEOPLE) export onnx gender politics
	$(PEOPLE) sample --rows 100000 -o build/demo/rows.txt
	$(PEOPLE) score gender build/demo/rows.txt -o build/demo/scored.tsv

test: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2 --dist worksteal

# The tests, with every dependency at its lower bound. Typer's version shapes the reference page.
test-lowest:
	mkdir -p build
	sed -n '/^dependencies/,/^dev/p' pyproject.toml | grep -oE '[a-z0-9]+>=[0-9.]+' | sed 's/>=/==/' > build/lowest.txt
	$(MAKE) VENV=build/lowest CONSTRAINTS=build/lowest.txt build/lowest/.installed-dev
	build/lowest/bin/pytest -q -n 2 --dist worksteal -k "not command_reference"

docs: $(VENV)/.installed
	$(BIN)/python docs/generate.py

$(VENV)/.installed: pyproject.toml $(CONSTRAINTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -c $(CONSTRAINTS) -e .
	$(BIN)/python -m compileall -q peoplecli
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet -c $(CONSTRAINTS) -e ".[dev]"
	touch $@
