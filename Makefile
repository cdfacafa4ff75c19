PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py $(shell find native -name '*.[ch]' -o -name '*.py')

.PHONY: demo test instruction-sets packages lint docs bench soak sanitize versions wheel clean

demo: $(VENV)/installed
	$(BIN)/python examples/quickstart.py

test: $(VENV)/installed
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -k "not lesser_set"

# The tests of the kernels once more, on each instruction set below the best that the CPU has.
instruction-sets: $(VENV)/installed
	$(BIN)/python -m pytest -q -n 2 tests/native/test_instruction_sets.py

packages: $(VENV)/with-packages
	$(BIN)/python -m pytest -q -n 2 tests/packages

# mypy does not follow the mapping of folders to packages, so it gets a tree of links that has it.
lint: $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed
	cp -rs $(CURDIR)/runtime build/typed/hatchgrad
	cp -rs $(CURDIR)/linalg build/typed/hatchgrad/linalg
	cd build/typed && $(abspath $(BIN))/mypy --config-file $(CURDIR)/pyproject.toml -p hatchgrad
	MYPYPATH=build/typed $(BIN)/mypy benchmarks examples native/build_extension.py setup.py

# Any warning fails the build. README.md is the front page, so it becomes index.html too.
docs: $(VENV)/with-docs
	$(BIN)/python -m sphinx -q --fail-on-warning --fresh-env -c docs -d build/doctrees . build/html
	cp build/html/README.html build/html/index.html
	@echo "The manual is in build/html/index.html"

bench: $(VENV)/with-bench $(VENV)/with-packages
	$(BIN)/python benchmarks/harness.py $(ONLY)
	$(BIN)/python benchmarks/op_sweep.py
	$(BIN)/python benchmarks/kernel_cost.py
	$(BIN)/python benchmarks/fit_cost.py
	$(BIN)/python benchmarks/hard_cases.py
	$(BIN)/python benchmarks/sweep.py
	$(BIN)/python benchmarks/stack_sweep.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/loops.py
	$(BIN)/python benchmarks/compile_cost.py
	$(BIN)/python benchmarks/check_cost.py
	$(BIN)/python benchmarks/sparse_cost.py
	$(BIN)/python benchmarks/sparse_jacobians.py
	$(BIN)/python benchmarks/ode_cost.py
	$(BIN)/python benchmarks/package_cost.py

soak: $(VENV)/installed
	$(BIN)/python tests/leak_workload.py 1000000
	$(BIN)/python tests/huge_arrays.py

sanitize: $(VENV)/installed
	bash tests/sanitize/run $(abspath $(BIN))/python $(PASS)

versions:
	bash .ci/check-versions

# From the sdist, which shows that it is complete. auditwheel finds the oldest glibc that will do.
wheel: $(VENV)/with-wheel
	rm -rf build/wheel dist && mkdir -p build
	$(BIN)/python -m build --outdir build/wheel >build/wheel.log 2>&1 || { cat build/wheel.log; exit 1; }
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --strip --wheel-dir dist build/wheel/*.whl

clean:
	rm -rf $(VENV) build dist *.egg-info runtime/_graph/*.so

$(VENV)/installed: $(BUILD_INPUTS)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e ".[test]"
	touch $@

# An extra's packages, without building the engine again.
$(VENV)/with-%: pyproject.toml | $(VENV)/installed
	$(BIN)/python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
		print(*project['optional-dependencies']['$*'], sep='\n')" > $@.txt
	$(BIN)/python -m pip install -q -r $@.txt
	touch $@
