PYTHON ?= python3
CONSTRAINTS ?= constraints.txt
# Where torch's CPU build is looked for on Linux. Empty, pip's own settings decide.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu

# A Python named on the command line gets an environment of its own, such as .venv-3.13. If it has
# a torch already, as a conda environment may, that torch is used.
ifeq ($(origin PYTHON),command line)
VENV ?= .venv-$(shell $(PYTHON) -c "import sys; print(*sys.version_info[:2], sep='.')")
OWN_TORCH := $(shell $(PYTHON) -c "import importlib.util as u; u.find_spec('torch') and print(1)")
endif
VENV ?= .venv
VENV := $(VENV)
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := $(VENV)/$(SCRIPTS)
PEOPLE := $(BIN)/people
PINS := $(VENV)/constraints.txt

.PHONY: demo test test-slow lint pytest test-score test-lowest docs transcripts

demo: $(VENV)/.installed
	$(PEOPLE) train gender
	$(PEOPLE) train politics
	$(PEOPLE) eval gender politics --split test
	$(PEOPLE) predict gender age=30 state=oklahoma income=40000 politics=moderate
	$(PEOPLE) export gender politics
	$(PEOPLE) sample --rows 100000 -o build/demo/rows.txt
	$(PEOPLE) score gender build/demo/rows.txt -o build/demo/scored.tsv

test: lint pytest

lint: $(VENV)/.installed-dev
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/python -c "from importlinter.cli import lint_imports_command as run; run()"

pytest: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m "not slow"

# The tests of learning quality and of whole jobs, on the default model with its teachers.
test-slow: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m slow

# peoplecli-score, installed in a clean environment.
test-score:
	rm -rf packaging/score/build
	$(PYTHON) -m venv --clear build/score
	build/score/$(SCRIPTS)/python -m pip install --quiet -c $(CONSTRAINTS) "./packaging/score[serve]"
	build/score/$(SCRIPTS)/python -I packaging/check_score.py

# The quick tests, with every dependency at its lower bound. Typer's version shapes the reference page.
test-lowest:
	mkdir -p build
	sed -n '/^dependencies/,/^dev/p' pyproject.toml | grep -oE '[a-z0-9-]+>=[0-9.]+' | sed 's/>=/==/' > build/lowest.txt
	$(MAKE) VENV=build/lowest CONSTRAINTS=build/lowest.txt build/lowest/.installed-dev
	build/lowest/$(SCRIPTS)/python -m pytest -q -n 2 --dist worksteal -m "not slow" -k "not command_reference"

docs: $(VENV)/.installed
	$(BIN)/python docs/generate.py

transcripts: $(VENV)/.installed
	$(BIN)/python docs/transcripts.py "$(PEOPLE_DATA)"

$(VENV)/.installed: pyproject.toml $(CONSTRAINTS)
	$(PYTHON) -m venv $(if $(OWN_TORCH),--system-site-packages) $(VENV)
	$(if $(OWN_TORCH),grep -v '^torch==',cat) $(CONSTRAINTS) > $(PINS)
	$(BIN)/python packaging/cpu_torch.py "$(TORCH_INDEX)" $(PINS)
	$(BIN)/python -m pip install --quiet -c $(PINS) -e .
	$(BIN)/python -m compileall -q peoplecli
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet -c $(PINS) -e ".[dev]"
	touch $@
