PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-slow lint bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[all,test]'
	@# Its own dependencies would bring a second OpenCV.
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --no-deps mmeval
	touch $@

demo: $(INSTALLED)
	$(BIN)/abreast demo

# Two files at a time, each on one thread unless a test asks for more.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

test-slow: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 -m slow

# DATA is a folder with ogbg_molhiv/, bccd/ and darknet/. Peers and synthetic graphs go to WORK.
DATA ?= $(ABREAST_TEST_DATA)
WORK ?= ../abreast-bench
bench: $(INSTALLED)
	$(BIN)/python benchmarks/bench.py --work "$(WORK)" --data "$(DATA)" $(ONLY)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
