PYTHON ?= python3
BIN := .venv/bin
TREE ?= build/tree

.PHONY: install demo test bench lint types layers tree check clean

install: .venv/.dev

.venv/.base:
	$(PYTHON) -m venv .venv
	touch $@

.venv/.demo: pyproject.toml constraints.txt | .venv/.base
	$(BIN)/pip install --quiet -c constraints.txt -e '.[local]'
	touch $@

# The adapters' tests use little of bfcl-eval and openenv, whose own requirements are large and conflict with ours.
.venv/.dev: pyproject.toml constraints.txt | .venv/.base
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	$(BIN)/pip install --quiet -c constraints.txt --no-deps bfcl-eval openenv
	touch $@ .venv/.demo

demo: .venv/.demo
	@$(BIN)/python examples/demo.py

test: .venv/.dev
	$(BIN)/pytest --numprocesses logical --maxprocesses 4 $(ARGS)

build/peers/.ready: pyproject.toml benchmarks/peers.txt
	$(PYTHON) -m venv build/peers
	build/peers/bin/pip install --quiet -r benchmarks/peers.txt psutil -e .
	touch $@

bench: .venv/.dev build/peers/.ready
	$(BIN)/python -m benchmarks build/peers/bin/python

check: lint types layers

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy and import-linter cannot follow setuptools' folder mapping, so they read a tree of links laid out as installed.
tree:
	rm -rf $(TREE) && mkdir -p $(TREE)/workings
	ln -s $(CURDIR)/agent/* $(CURDIR)/apis $(CURDIR)/sandboxes $(CURDIR)/tools $(TREE)/workings/

types: .venv/.dev tree
	MYPYPATH=$(TREE) $(BIN)/mypy -p workings

layers: .venv/.dev tree
	PYTHONPATH=$(TREE) $(BIN)/lint-imports --no-cache

clean:
	rm -rf .venv build out *.egg-info
