# Each target creates .venv if it needs to, at the versions in constraints.txt. Inside the conda
# environment, or any other that has the project installed, add PYTHON=python to use that instead.
PYTHON := .venv/bin/python
ENVIRONMENT := $(if $(filter .venv/%,$(PYTHON)),.venv/.installed)
TOOLS := $(ENVIRONMENT:.installed=.tools)
ITEMS := ica mnist celeba faces vimco best ablation losses claims

.PHONY: install demo test test-processes test-compiled test-kills test-installed test-slurm lint
.PHONY: bench docs gpu-check install-lowest test-lowest constraints tables report $(ITEMS)

install: $(TOOLS)

demo: $(ENVIRONMENT)
	$(PYTHON) run.py experiment=mnist_gaussian scale=demo

# SCALE, SEEDS, LAUNCHER, RESULTS and OVERRIDES are explained in docs/results.md.
SCALE := paper
tables $(ITEMS): $(ENVIRONMENT)
	$(PYTHON) -m spreadlab.commands.tables $(filter $(ITEMS),$@) --scale $(SCALE) \
		$(if $(SEEDS),--seeds '$(SEEDS)') $(if $(LAUNCHER),--launcher $(LAUNCHER)) \
		$(if $(RESULTS),--results '$(RESULTS)') $(OVERRIDES)

report: $(ENVIRONMENT)
	$(PYTHON) -m spreadlab.commands.report $(if $(RESULTS),'$(RESULTS)')

test: $(TOOLS)
	$(PYTHON) -m pytest --numprocesses 2 -m 'not processes and not compiled'

test-processes: $(TOOLS)
	$(PYTHON) -m pytest --numprocesses 2 -m processes

test-compiled: $(TOOLS)
	$(PYTHON) -m pytest --numprocesses 2 -m compiled tests/training/test_fast_path.py

KILLS := 100
RANKS := 1
test-kills: $(ENVIRONMENT)
	$(PYTHON) scripts/kill_runs.py --kills $(KILLS) --ranks $(RANKS)

FROM := wheel
test-installed: $(ENVIRONMENT)
	scripts/check_installed.sh $(FROM) $(PYTHON)

test-slurm: $(TOOLS)
	scripts/with_slurm.sh $(PYTHON) -m pytest tests/training/test_slurm.py

# A second environment, with every direct dependency at its lower bound and the newest test tools.
LOWEST := build/lowest
UV := $(LOWEST)/bin/uv --no-cache pip
install-lowest:
	test -x $(LOWEST)/bin/uv || (python3 -m venv $(LOWEST) && $(LOWEST)/bin/pip install uv)
	$(UV) compile --python $(LOWEST) --resolution lowest-direct pyproject.toml \
		$(addprefix --extra ,heif mne optuna peers tensorboard) >$(LOWEST)/bounds.txt
	$(UV) install --python $(LOWEST) --requirement $(LOWEST)/bounds.txt --editable '.[dev]'

test-lowest: install-lowest
	$(MAKE) test test-processes test-compiled PYTHON=$(abspath $(LOWEST))/bin/python

lint: $(TOOLS)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c 'from importlinter.cli import lint_imports_command as lint; lint()' \
		--no-cache --no-logo

# The site is built afresh, so that no page of an earlier build hides a broken link.
docs: $(TOOLS)
	rm -rf build/docs build/doctrees
	$(PYTHON) -m sphinx --fail-on-warning --quiet --conf-dir docs --doctree-dir build/doctrees \
		. build/docs
	cp build/docs/README.html build/docs/index.html
	@echo "Open build/docs/index.html"

bench: $(ENVIRONMENT)
	$(PYTHON) scripts/bench_celeba_step.py
	$(PYTHON) scripts/bench_mnist_epoch.py
	$(PYTHON) scripts/bench_inception.py
	$(PYTHON) scripts/bench_e_step.py
	$(PYTHON) scripts/bench_belief_net.py
	$(PYTHON) scripts/bench_scores.py
	$(PYTHON) scripts/bench_spread_loss.py
	$(PYTHON) scripts/bench_loaded_run.py

# What one short sitting on a GPU should do, most important first. Each check leaves its output in
# CHECKS, and is skipped once it has. A failed one does not stop the rest, and is tried again.
CHECKS = runs/gpu-check-$(SCALE)
BENCHMARKS := celeba_step inception belief_net scores
OUTPUTS = $(CHECKS)/tests.txt $(BENCHMARKS:%=$(CHECKS)/bench_%.txt)
gpu-check: SCALE := medium
gpu-check: $(TOOLS)
	-$(MAKE) --keep-going SCALE=$(SCALE) $(OUTPUTS)
	$(PYTHON) -m spreadlab.commands.tables gpu-check --scale $(SCALE) logger=csv \
		$(if $(RESULTS),--results '$(RESULTS)') $(OVERRIDES)
	ls $(OUTPUTS)  # fails if a check did

KEEPING_OUTPUT = >$@.partial 2>&1 && mv $@.partial $@ && cat $@ || (cat $@.partial; false)
# Only the files that have such tests, because the others import packages that a node may lack.
$(CHECKS)/tests.txt:
	mkdir -p $(CHECKS)
	$(PYTHON) -m pytest --numprocesses 8 -m gpu $(shell grep -rl --include='*.py' mark.gpu tests) \
		$(KEEPING_OUTPUT)

$(CHECKS)/bench_%.txt:
	mkdir -p $(CHECKS)
	$(PYTHON) scripts/bench_$*.py $(KEEPING_OUTPUT)

INSTALL := $(PYTHON) -m pip install --constraint constraints.txt --editable
.venv/.installed: pyproject.toml constraints.txt
	test -x $(PYTHON) || python3 -m venv .venv
	$(INSTALL) '.[peers]'
	touch $@

.venv/.tools: .venv/.installed
	$(INSTALL) '.[dev]'
	touch $@

# Run it with an environment in which .ci/run has passed.
constraints:
	echo '# The tested versions, which make installs. Written by make constraints.' >constraints.txt
	$(PYTHON) -m pip freeze --exclude-editable | grep == >>constraints.txt
