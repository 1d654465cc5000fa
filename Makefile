PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# Two processes of one thread each. A test of threads sets their number itself.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup --durations 15

.PHONY: matrix figures published published-paper test test-all lint

matrix: $(VENV)/installed
	$(BIN)/nvfp4-rl run

figures: $(VENV)/installed
	$(BIN)/nvfp4-rl figures

# All that is committed in results/published besides its records: tables, pages, the manual's figures and the paper.
SHOWN_gpu := index.html
SHOWN_laptop := figures/backward.svg
SHOWN_smollm := figures/real-weights.png
SHOWN_study := index.html figures/collapse-fresh.png figures/shared-experts.png
PROBE_FIGURES := $(patsubst %,results/published/probes/%-gaps.png,granite laptop)

published: $(VENV)/installed
	@touch results/published/paper.pdf  # the pages link to it only if it is there, and are built beside it
	@$(MAKE) --no-print-directory --jobs 3 published-gpu published-paper published-study published-laptop published-smollm

# The other scales borrow the gpu scale's simulator, so they wait for it.
published-study published-laptop published-smollm: published-gpu

published-%:
	$(BIN)/nvfp4-rl figures --results results/published --scale $* -- --quiet all -- \
		$(addprefix results/published/$*/,summary.csv simulator.json $(SHOWN_$*)) $(if $(filter gpu,$*),$(PROBE_FIGURES)) > /dev/null

published-paper:
	$(BIN)/nvfp4-rl paper --out results/published

# The quick tests. `test-all` adds those marked `slow`.
test: $(VENV)/installed-dev
	$(PYTEST) -m "not slow"

test-all: $(VENV)/installed-dev
	$(PYTEST)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakemake --lint

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info[:2] in ((3, 11), (3, 12)) else "nvfp4-rl needs Python 3.11 or 3.12; name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into $(VENV); this takes a few minutes."
	$(INSTALL) --editable .
	@touch $@

# Transformer Engine's reference quantizer judges ours. Its package cannot be imported without CUDA, and other
# libraries try if they find it, so it is kept off the import path.
$(VENV)/installed-dev: $(VENV)/installed
	$(INSTALL) --editable '.[dev]'
	$(INSTALL) --no-deps --upgrade --target $(VENV)/judges transformer-engine
	@touch $@
