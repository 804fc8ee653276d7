PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: study test test-cluster bench lint setup reference

study: $(READY)
	$(BIN)/python studies/run.py study=reward_sparsity

test: $(READY)
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal --ignore=tests/cluster

# Kills, full disks, no network, and real SLURM and vLLM; see tests/README.md.
test-cluster: $(READY)
	$(BIN)/pytest --numprocesses=2 --dist=worksteal tests/cluster

bench: $(READY)
	$(BIN)/python tests/benchmarks/store_size.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(READY)

# Measures the studies, and replaces the committed results and reports.
reference: $(READY)
	for study in reward_sparsity placebo; do \
		$(BIN)/turnlab study=$$study && cp reports/$$study/cpu/results.json results/reference/$$study.json || exit 1; \
	done
	$(BIN)/turnlab report study=all from=reference

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
