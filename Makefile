# Each target first sets up $(VENV) if need be. That takes only Python 3.11 or later.
VENV ?= .venv
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
BIN := $(VENV)/bin
READY := $(VENV)/.installed
PYTEST := "$(BIN)/python" -m pytest
PARALLEL := -n 4 --dist worksteal
# The last release whose eviction API is policy/v1beta1.
OLD_KUBERNETES := 1.21
FAULTS ?= 1000
BENCH ?= drain roll batch controller replay plan

.PHONY: help install demo test lint docs e2e bench soak seeds fleets test-versions

help:
	@echo "make demo           drain a node of a real control plane on 127.0.0.1"
	@echo "make test           run the tests"
	@echo "make lint           check style, types and import layers"
	@echo "make docs           generate the CRDs, and the references of commands and resources"
	@echo "make e2e            drain and reboot real nodes under traffic; needs root. SCENE=WORD picks scenes"
	@echo "make bench          run the benchmarks. BENCH=NAME picks some, ARGS=--help lists their options"
	@echo "make soak           run the controller, its rules and roll through 1,000 injected faults, or FAULTS=N"
	@echo "make seeds          check plan against real drains of 1,000 random clusters. ARGS=--help lists its options"
	@echo "make fleets         update 300 random fleets, and count harm and needless stops. ARGS=--help lists its options"
	@echo "make test-versions  run the drain tests on Kubernetes $(OLD_KUBERNETES) and on the latest"
	@echo "make install        only set up $(VENV)"

install: $(READY)

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or later is needed: install it, or pass PYTHON=PATH" >&2; exit 1; }
	"$(PYTHON)" -m venv "$(VENV)"

$(READY): pyproject.toml constraints.txt | $(BIN)/pip
	"$(BIN)/python" -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch "$@"

demo: $(READY)
	"$(BIN)/vacate" demo $(SCENE)

# The control plane's programs are Go, and use less CPU time with these.
test test-versions seeds fleets: export GOGC = 400
test test-versions: export GOMAXPROCS = 1

test: $(READY)
	$(PYTEST) $(PARALLEL)

lint: $(READY)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy" --strict src
	"$(BIN)/lint-imports"

docs: $(READY)
	"$(BIN)/python" -m vacate.api.crds > deploy/vacate/crds/vacate.yaml
	"$(BIN)/python" -m tools.references

e2e: $(READY)
	"$(BIN)/python" -m e2e -k "$(SCENE)"

bench: $(READY)
	for name in $(BENCH); do "$(BIN)/python" -m benchmarks.$$name $(ARGS) || exit; done

soak: $(READY)
	VACATE_CHAOS_FAULTS=$(FAULTS) $(PYTEST) -s -q tests/chaos/test_chaos.py

seeds: $(READY)
	"$(BIN)/python" -m tests.planning.seeds $(ARGS)

fleets: $(READY)
	"$(BIN)/python" -m tests.fleets.seeds $(ARGS)

test-versions: $(READY)
	VACATE_TEST_KUBERNETES=$(OLD_KUBERNETES) $(PYTEST) $(PARALLEL) tests/drain -m "not modern"
	VACATE_TEST_KUBERNETES=latest $(PYTEST) $(PARALLEL) tests/drain
