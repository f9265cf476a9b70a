PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint bench

demo: .venv/ready
	$(BIN)/rmpcgen build examples/paper_reactor.toml --out build/paper_reactor

# A third worker uses the time in which one waits for another's build.
test: .venv/ready
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 3 --dist worksteal

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/ready
	$(BIN)/pip install -q -e '.[bench]'
	$(BIN)/python -m benchmarks

.venv/ready: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info[:2] >= (3, 14) or sys.exit("rmpcgen needs Python 3.14, and this is %d.%d: run make PYTHON=python3.14" % sys.version_info[:2])'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[dev]'
	touch $@
