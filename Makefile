PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
STUDIES ?= $(filter-out %.search,$(basename $(notdir $(wildcard results/reference/*.json))))

.PHONY: golden keys study test test-cluster test-exhaustive bench bench-store lint setup browser reference reference-search

study: $(READY)
	$(BIN)/python studies/run.py study=reward_sparsity

test: $(READY) browser
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal --ignore=tests/cluster -m 'not slow and not exhaustive'

# The slow tests: kills, full disks, no network, published models, and real SLURM and vLLM; see tests/README.md.
test-cluster: $(READY) browser
	$(BIN)/pytest --numprocesses=2 --dist=worksteal -m 'slow and not exhaustive'

# Every case of what the others sample, such as all of ALFWorld's games. It needs the same set-up.
test-exhaustive: $(READY) browser
	$(BIN)/pytest --numprocesses=2 --dist=worksteal -m exhaustive

# Against TRL and Selenium, on an idle machine; see docs/measurements.md.
bench: $(READY)
	$(BIN)/python tests/benchmarks/speed.py $(PARTS)

bench-store: $(READY)
	$(BIN)/python tests/benchmarks/store_size.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(READY)

# Writes docs/keys.md from the code.
keys: $(READY)
	$(BIN)/python docs/make_keys.py

# Records the golden runs. Changed results need a higher BEHAVIOUR; see tests/README.md.
golden: $(READY) browser
	$(BIN)/python tests/promises/golden.py record

# Playwright's own Chromium, unless there is one on the PATH.
browser: $(READY)
	@$(BIN)/python -c 'from turnlab.envs.browser import chromium_on_path as found; exit(not found())' \
		|| $(BIN)/playwright install chromium

# Measures the studies, and replaces the committed results and reports. Those of ALFWorld need ALFWORLD_DATA.
reference: $(READY)
	for study in $(STUDIES); do $(BIN)/python tests/benchmarks/reference.py $$study || exit 1; done
	$(BIN)/turnlab report study=all from=reference

# Tunes the novice again; `make reference` must follow.
reference-search: $(READY)
	$(BIN)/turnlab search study=reward_sparsity trials=12
	cp reports/reward_sparsity/search/search.json results/reference/reward_sparsity.search.json
	cp reports/reward_sparsity/search/best.yaml studies/tuned/reward_sparsity.yaml
	$(BIN)/turnlab search study=placebo trials=6
	cp reports/placebo/search/best.yaml studies/tuned/placebo.yaml
	$(BIN)/turnlab search study=credit_assignment trials=4 parallel=1
	cp reports/credit_assignment/search/search.json results/reference/credit_assignment.search.json
	cp reports/credit_assignment/search/best.yaml studies/tuned/credit_assignment.yaml
	$(BIN)/turnlab search study=algorithms trials=4 parallel=1
	cp reports/algorithms/search/search.json results/reference/algorithms.search.json
	cp reports/algorithms/search/best.yaml studies/tuned/algorithms_novice.yaml
	$(BIN)/turnlab search study=model_size trials=6
	cp reports/model_size/search/search.json results/reference/model_size.search.json
	cp reports/model_size/search/best.yaml studies/tuned/model_size.yaml
	$(BIN)/turnlab search study=web_methods trials=4 parallel=1
	cp reports/web_methods/search/search.json results/reference/web_methods.search.json
	cp reports/web_methods/search/best.yaml studies/tuned/web_methods.yaml

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
