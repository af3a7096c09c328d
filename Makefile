# `make run` and `make test` set up whatever they need, inside .venv and build.
.DEFAULT_GOAL := run
PYTHON := $(CURDIR)/.venv/bin/python
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# The make that comes with macOS would not search that PATH for a command that needs no shell.
SHELL := $(if $(filter Darwin,$(shell uname)),/bin/bash,/bin/sh)
# Without its bytecode, every start of Python would compile torch again.
unexport PYTHONDONTWRITEBYTECODE
WERROR := $(if $(CI),ON,OFF)
# These need only a C and C++ compiler, make and Python. The longest come first, for make -j.
TEST_TARGETS := test-python test-sanitized test-c test-installed
# `make test` leaves out each of these whose NEEDS_name lists a program that is not installed.
OPTIONAL_TESTS :=
LINT_TARGETS := lint-c lint-python

installed = $(shell command -v $(1) 2>/dev/null)
missing = $(strip $(foreach tool,$(NEEDS_$(1)),$(if $(call installed,$(tool)),,$(tool))))
runnable = $(foreach name,$(1),$(if $(call missing,$(name)),,$(name)))
# $(call links,FLAGS) is empty unless the compiler makes a program with them.
links = $(shell echo 'int main(void) { return 0; }' | $(CC) -x c - $(1) -o /dev/null 2>/dev/null && echo yes)

# Clang's sanitizer runtime is a package of its own. Without it, UBSan traps, and ASan uses the
# runtime that comes with GCC's libraries.
OWN_RUNTIME := -fsanitize=address,undefined
NO_RUNTIME := -fsanitize=undefined -fsanitize-undefined-trap-on-error
GCC_RUNTIME := $(NO_RUNTIME) -Xclang -fsanitize=address -Qunused-arguments -lasan
SANITIZERS = $(or $(if $(call links,$(OWN_RUNTIME)),$(OWN_RUNTIME)),$\
	$(if $(call links,$(GCC_RUNTIME)),$(GCC_RUNTIME)),$(NO_RUNTIME))

# $(call build,FOLDER,FLAGS) configures and builds build/FOLDER.
build = cmake -S . -B build/$(1) -G Ninja -DDYNATTN_WERROR=$(WERROR) \
	$(2) >/dev/null && MAKEFLAGS= cmake --build build/$(1)
CTEST := ctest --output-on-failure --no-tests=error -j2 --test-dir

-include cmake/rules.mk hosts/*/rules.mk hardware/*/rules.mk

.PHONY: run compare time-kernels fuzz test test-optional lint setup c-build clean
.PHONY: $(TEST_TARGETS) $(OPTIONAL_TESTS) $(LINT_TARGETS)

run: setup
	dynattn eval $(ARGS)

test: $(TEST_TARGETS) $(call runnable,$(OPTIONAL_TESTS))
	@echo Passed: $^
	@$(foreach name,$(filter-out $^,$(OPTIONAL_TESTS)),\
		echo 'SKIPPED $(name): needs $(call missing,$(name))';) true
	@test '$(findstring address,$(SANITIZERS))' || echo 'NOTE: $(CC) has no ASan, so UBSan ran alone'

test-optional: $(OPTIONAL_TESTS)

lint: $(LINT_TARGETS)

# What the C builds need, so that they do not wait for torch.
.venv/tools: constraints.txt
	test -x $(PYTHON) || python3 -m venv .venv
	$(PYTHON) -m pip install -q -c constraints.txt uv
	uv pip install -q --python $(PYTHON) -c constraints.txt cmake ninja pkgconf
	touch $@

.venv/dependencies: .venv/tools pyproject.toml
	uv pip install -q --python $(PYTHON) -c constraints.txt -r pyproject.toml --extra torch \
		--group dev scikit-build-core
	touch $@

setup: .venv/dependencies
	uv pip install -q --python $(PYTHON) --no-deps --no-build-isolation --reinstall \
		-Cbuild-dir=build/wheel -Ccmake.define.DYNATTN_WERROR=$(WERROR) -e .

c-build: .venv/tools
	$(call build,release,-DDYNATTN_TESTS=ON -DDYNATTN_PYTHON=ON)

test-c: c-build
	$(CTEST) build/release

SANITIZED_FLAGS = '-g1 -fno-sanitize-recover=all $(filter-out $(OWN_RUNTIME),$(SANITIZERS))'
test-sanitized: .venv/tools
	$(call build,sanitized,-DDYNATTN_TESTS=ON -DCMAKE_BUILD_TYPE=Sanitized \
		-DCMAKE_C_FLAGS_SANITIZED=-O1 -DCMAKE_C_FLAGS=$(SANITIZED_FLAGS) \
		-DCMAKE_CXX_FLAGS=$(SANITIZED_FLAGS) \
		-DDYNATTN_SANITIZE=$(if $(filter $(OWN_RUNTIME),$(SANITIZERS)),ON,OFF))
	$(CTEST) build/sanitized

test-installed: c-build
	tests/consumer/check.sh build/release

# Each kernel's time on each instruction set, beside plain C's. ARGS is part of a kernel's name.
time-kernels: .venv/tools
	$(call build,release,-DDYNATTN_TESTS=ON -DDYNATTN_PYTHON=ON) --target kernels
	build/release/tests/kernels --time $(ARGS)

# Fails if any result differs from those of the git revision BASE by so much as a bit.
BASE = HEAD
CASES = 300
compare: .venv/tools
	tests/c/compare.sh $(BASE) $(CASES)

SECONDS = 600
FUZZ_FLAGS := -O1 -g -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
fuzz: .venv/tools
	$(call build,fuzz,-DCMAKE_C_COMPILER=clang -DDYNATTN_OPENMP=OFF -DCMAKE_BUILD_TYPE=Fuzz \
		-DCMAKE_C_FLAGS='$(FUZZ_FLAGS)') --target dynattn_static
	clang $(FUZZ_FLAGS) -fsanitize=fuzzer -Iinclude tests/fuzz/*.c hardware/sim/*.c \
		build/fuzz/src/libdynattn.a -o build/fuzz/fuzz_api
	cd build/fuzz && mkdir -p corpus && \
		./fuzz_api -max_len=256 -len_control=0 -timeout=10 -max_total_time=$(SECONDS) corpus

test-python: setup
	pytest

C_FILES = $(shell git ls-files '*.c' '*.h' '*.cpp' '*.hpp' '*.cu' '*.cuh')
# The analyser's default budget would take half of CI's time.
TIDY_BUDGET := $(addprefix -extra-arg=,-Xclang -analyzer-config -Xclang max-nodes=15000)
lint-c: c-build
	clang-format --dry-run --Werror $(C_FILES)
	$(PYTHON) tests/check_layers.py build/release
	$(PYTHON) tests/check_prefetches.py build/release
	run-clang-tidy -quiet $(TIDY_BUDGET) -p build/release '\.c$$' >build/tidy.log 2>&1 || \
		{ grep -A3 -E 'error|warning:' build/tidy.log; false; }

lint-python: setup
	ruff check
	ruff format --check
	mypy
	lint-imports --no-cache

clean:
	rm -rf build dist
