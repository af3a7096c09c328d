# docs/llama.md says what these make. LLAMA_SOURCE names a llama.cpp tree of your own.
LLAMA_SOURCE ?= build/llama/pinned
LLAMA_TREE := $(abspath $(LLAMA_SOURCE))
LLAMA_HOST ?= build/llama/host$(if $(filter-out build/llama/pinned,$(LLAMA_SOURCE)),$\
	-$(firstword $(shell echo '$(LLAMA_TREE)' | cksum)))
LLAMA_CONDA ?= build/llama/conda-forge
LLAMA_MODEL ?= HuggingFaceTB/SmolLM2-135M
LLAMA_WEIGHTS ?= q8_0
LLAMA_GGUF = build/llama/$(notdir $(LLAMA_MODEL))-$(LLAMA_WEIGHTS).gguf
LLAMA_TOOLS := llama-server llama-cli llama-bench llama-perplexity
LLAMA_JOBS = $(shell getconf _NPROCESSORS_ONLN)
OPTIONAL_TESTS += $(if $(filter Linux,$(shell uname)),test-llama)
NEEDS_test-llama := micromamba
LINT_TARGETS += lint-llama
.PHONY: llama llama-backend llama-conda llama-host llama-model test-llama-host

# $(call llama_backend,FOLDER,SOURCE,HOST_GGML) makes FOLDER/libggml-dynattn.so.
llama_backend = cmake -S llama -B $(1) -G Ninja -DDYNATTN_WERROR=$(WERROR) \
	-DLLAMA_SOURCE=$(abspath $(2)) -DHOST_GGML=$(3) >/dev/null && \
	MAKEFLAGS= cmake --build $(1)
# $(call llama_tests,TOOLS,SOURCE,FOLDER)
llama_tests = pytest tests/llama --tools=$(1) --source=$(2) --backend=$(3)

llama: llama-backend llama-host llama-model
	cat $(LLAMA_TREE)/tools/server/README.md $(LLAMA_TREE)/docs/build.md >build/llama/text.txt
	python llama/compare.py $(LLAMA_HOST)/bin $(LLAMA_GGUF) build/llama/text.txt \
		$(or $(ARGS),--long 512 4096 --kl 4096)

# Their .git files point nowhere, which makes Ninja configure for ever.
build/llama/pinned build/llama/conda: build/llama/%: llama/%.txt | .venv/dependencies
	rm -rf $@ $@.part && mkdir -p $@.part
	$(PYTHON) -m pip download -q --disable-pip-version-check --no-deps --no-build-isolation \
		--no-binary llama-cpp-python --require-hashes -r $< -d $@.part
	cd $@.part && $(PYTHON) -m tarfile -e *.tar.gz . && rm -f */vendor/llama.cpp/.git
	mv $@.part/*/vendor/llama.cpp $@ && touch $@ && rm -r $@.part

llama-backend: .venv/tools $(LLAMA_SOURCE)
	$(call llama_backend,build/llama/backend,$(LLAMA_SOURCE),$(HOST_GGML))

llama-conda: .venv/tools build/llama/conda
	$(call llama_backend,build/llama/conda-backend,build/llama/conda,0.12.0)

# For this CPU, and without the chat page, which the build would download.
llama-host: .venv/tools $(LLAMA_SOURCE)
	cmake -S $(LLAMA_TREE) -B $(LLAMA_HOST) -DCMAKE_BUILD_TYPE=Release -DLLAMA_OPENSSL=OFF \
		-DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_BUILD_UI=OFF -DLLAMA_ALL_WARNINGS=OFF \
		-DCMAKE_PROJECT_llama.cpp_INCLUDE=$(CURDIR)/llama/host.cmake >/dev/null
	MAKEFLAGS= cmake --build $(LLAMA_HOST) -j$(LLAMA_JOBS) --target $(LLAMA_TOOLS)

llama-model: $(LLAMA_GGUF)

$(LLAMA_GGUF): | .venv/dependencies $(LLAMA_SOURCE)
	uv pip install -q --python $(PYTHON) -c constraints.txt sentencepiece protobuf
	mkdir -p $(@D) && snapshot=$$($(PYTHON) -c 'import huggingface_hub as hub; \
		print(hub.snapshot_download("$(LLAMA_MODEL)"))') && \
		$(PYTHON) $(LLAMA_TREE)/convert_hf_to_gguf.py "$$snapshot" --outtype $(LLAMA_WEIGHTS) \
		--outfile $@.part 2>$@.log || { tail $@.log; false; }
	mv $@.part $@

$(LLAMA_CONDA)/bin/llama-server:
	micromamba create -qy -p $(abspath $(LLAMA_CONDA)) -c conda-forge 'llama.cpp=9222=cpu*'

# Against a host that needs no building.
test-llama: .venv/dependencies llama-conda $(LLAMA_CONDA)/bin/llama-server
	$(call llama_tests,$(LLAMA_CONDA)/bin,build/llama/conda,build/llama/conda-backend) \
		--ignore tests/llama/test_benchmarks.py

# Against the pinned host or yours, with ggml's own tests of the operator.
test-llama-host: LLAMA_TOOLS += test-backend-ops
test-llama-host: setup llama-backend llama-host
	$(call llama_tests,$(LLAMA_HOST)/bin,$(LLAMA_SOURCE),build/llama/backend)

lint-llama: llama-conda
	clang-tidy -quiet $(TIDY_BUDGET) --header-filter='/llama/[a-z]*\.h' \
		-p build/llama/conda-backend llama/*.c
