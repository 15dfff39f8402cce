PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench gallery

demo: .venv/ready
	mkdir -p demo
	$(BIN)/probflux example duffing -o demo/duffing.toml
	$(BIN)/probflux steady demo/duffing.toml -o demo/duffing.pflux
	$(BIN)/probflux plot demo/duffing.pflux --kind landscape -o demo/duffing.png
	@echo "The picture is in demo/duffing.png"

test: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup

# For a part of it: make bench ARGS="steady --seeds 1 --only ring"
bench: .venv/ready benchmarks/.venv/ready
	$(BIN)/python -m benchmarks $(ARGS)

gallery: .venv/ready
	$(BIN)/python docs/draw.py

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[test]"
	touch $@

benchmarks/.venv/ready: benchmarks/requirements.txt
	$(PYTHON) -m venv benchmarks/.venv
	benchmarks/.venv/bin/pip install --quiet -r $<
	touch $@
