# Each target is a thin call of the `slant` command, in a .venv that `make install` creates.
PYTHON ?= python3
# Set here, so that only the command line changes them and not a stray environment variable.
PROFILE = quick
MODEL =
TUNED =
DATA =
ONLY =
SEED = 0

SETTINGS := PROFILE MODEL TUNED DATA ONLY SEED PYTHON SLANT_% HF_%
GIVEN := $(foreach name,$(.VARIABLES),$(if $(filter command line,$(origin $(name))),$(name)))
ifneq ($(filter-out $(SETTINGS),$(GIVEN)),)
$(error Unknown setting $(filter-out $(SETTINGS),$(GIVEN)). Use PROFILE=, MODEL=, TUNED=, DATA=, ONLY= or SEED=)
endif

BIN := .venv/bin
OLD_LENS := .venv/lens-3.9
RIVAL := .venv-auto-circuit
# Two workers, with half of the cores each. tests/conftest.py says what each takes, and in what order.
THREADS = $(shell $(BIN)/python -c 'import joblib; print(max(joblib.cpu_count() // 2, 1))')
PYTEST = OMP_NUM_THREADS=$(THREADS) $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder
HOOK_TESTS := tests/test_scoring.py tests/test_edits.py tests/test_activations.py tests/test_cache.py
HOOK_TESTS += tests/test_lens_versions.py tests/test_scorecard.py::test_it_takes_every_kind_of_edit_and_a_users_file

.PHONY: help install reproduce test test-extras lint lab data course bench notebooks

help:  ## List the targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "make %-12s %s\n", $$1, $$2}' Makefile

install: .venv/.installed  ## Create .venv from the locked requirements

.venv/.installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("slant needs Python 3.11 or later: pass PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt
	@touch $@

reproduce: install  ## Run the notebooks into runs/<profile>/ (PROFILE=, MODEL=, DATA=, ONLY=03, SEED=)
	@$(BIN)/slant reproduce --profile "$(PROFILE)" --model "$(MODEL)" --tuned "$(TUNED)" --data "$(DATA)" --only "$(ONLY)" --seed "$(SEED)"

test: install  ## Check the notebooks' outputs with nbval, and run the tests
	$(PYTEST) --nbval --nbval-current-env notebooks tests

test-extras: install $(OLD_LENS)  ## Test Chromium, the sandbox, the wheel, Dask, the benchmarks and TransformerLens 3.9
	$(PYTEST) -m extras
	PYTHONPATH="$(CURDIR)/$(OLD_LENS)" $(PYTEST) $(HOOK_TESTS)

# Only the package itself, to lie in front of the locked environment.
$(OLD_LENS): | install
	$(BIN)/python -m pip install --quiet --no-deps --target $@ transformer-lens==3.9.0 better-abc==0.0.3

lint: install  ## Run ruff, mypy and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lab: install  ## Open the notebooks in JupyterLab
	$(BIN)/jupyter lab notebooks

data: install  ## Download and check the public benchmarks
	@$(BIN)/slant data

course: install  ## Write the handouts and the instructor's notebooks into runs/course/
	@$(BIN)/slant course

bench: install $(RIVAL)/.installed  ## Measure speed and memory against the usual tools (ONLY=circuits)
	@$(BIN)/python -m bench $(ONLY)

$(RIVAL)/.installed: bench/auto-circuit.txt
	$(PYTHON) -m venv $(RIVAL)
	$(RIVAL)/bin/python -m pip install --quiet -r bench/auto-circuit.txt
	@touch $@

notebooks: install  ## Refresh the committed outputs and the results page (needs Chromium; ONLY=)
	@$(BIN)/python -m slant.study.refresh "$(ONLY)"
