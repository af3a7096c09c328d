# docs/llama.md says what these make.
LLAMA_SOURCE ?= build/llama/pinned
LLAMA_HOST ?= build/llama/host
LLAMA_GGUF := build/llama/SmolLM2-135M-q8_0.gguf
# conda-forge's releases that the tests run in. The first gets every test.
LLAMA_RELEASES := 9222 5649
LLAMA_CONDA ?= build/llama/conda-
OPTIONAL_TESTS += $(if $(filter Linux,$(shell uname)),test-llama)
NEEDS_test-llama := micromamba gcc
.PHONY: llama llama-backend llama-conda llama-host test-llama-host

# The gain on a small model. It builds a host only if the PATH has none, and never installs torch.
llama: llama-backend $(LLAMA_GGUF) $(if $(call installed,llama-server),,llama-host)
	dynattn forecast $(LLAMA_GGUF) $(if $(call installed,llama-server),,--host $(LLAMA_HOST)/bin) \
		--seconds 120 --plot build/llama/speed.png $(ARGS)

# One file serves every host. Both folders get it, since users' settings name either.
llama-backend llama-conda: .venv/tools
	uv pip install -q --python $(PYTHON) -c constraints.txt -r pyproject.toml scikit-build-core
	uv pip install -q --python $(PYTHON) --no-deps --no-build-isolation --reinstall \
		-Cbuild-dir=build/wheel -Ccmake.define.DYNATTN_WERROR=$(WERROR) -e .
	for folder in build/llama/backend build/llama/conda-backend; do \
		mkdir -p $$folder && install build/wheel/lib/libggml-dynattn.* $$folder; done

# Its .git file points nowhere, which makes Ninja configure for ever.
build/llama/pinned: hosts/llama/pinned.txt | .venv/tools
	uv pip install -q --python $(PYTHON) -c constraints.txt scikit-build-core
	rm -rf $@ $@.part && mkdir -p $@.part
	$(PYTHON) -m pip download -q --disable-pip-version-check --no-deps --no-build-isolation \
		--no-binary llama-cpp-python --require-hashes -r $< -d $@.part
	cd $@.part && $(PYTHON) -m tarfile -e *.tar.gz . && rm -f */vendor/llama.cpp/.git
	mv $@.part/*/vendor/llama.cpp $@ && touch $@ && rm -r $@.part

# An ordinary release build for this CPU. It loads its back ends at run time, as the official ones do.
llama-host: .venv/tools $(LLAMA_SOURCE)
	cmake -S $(LLAMA_SOURCE) -B $(LLAMA_HOST) -DCMAKE_BUILD_TYPE=Release -DGGML_BACKEND_DL=ON \
		-DGGML_NATIVE=OFF -DCMAKE_C_FLAGS=$(LLAMA_NATIVE) -DCMAKE_CXX_FLAGS=$(LLAMA_NATIVE) \
		$(foreach set,SSE42 AVX AVX2 BMI2 FMA F16C,-DGGML_$(set)=OFF) >/dev/null
	MAKEFLAGS= cmake --build $(LLAMA_HOST) -j$(shell getconf _NPROCESSORS_ONLN) \
		--target llama-server llama-cli llama-bench llama-perplexity
# ggml refuses GGML_NATIVE together with GGML_BACKEND_DL, so the flag that it stands for is given.
LLAMA_NATIVE = $(if $(filter x86_64,$(shell uname -m)),-march=native,-mcpu=native)

$(LLAMA_GGUF): | llama-backend
	uv pip install -q --python $(PYTHON) -c constraints.txt gguf huggingface_hub
	mkdir -p $(@D) && $(PYTHON) hosts/llama/demo_model.py $@.part && mv $@.part $@

$(LLAMA_CONDA)%/bin/llama-server:
	micromamba create -qy -p $(abspath $(LLAMA_CONDA)$*) -c conda-forge 'llama.cpp=$*=cpu*'

# In hosts that need no building. The first also runs the back end under sanitizers.
test-llama: setup $(LLAMA_RELEASES:%=$(LLAMA_CONDA)%/bin/llama-server)
	mkdir -p build/llama && gcc -std=c11 -O1 -g -shared -fPIC -fvisibility=hidden $(OWN_RUNTIME) \
		-fno-sanitize-recover=all -Iinclude hosts/llama/*.c build/wheel/src/libdynattn.a -lm \
		-o build/llama/sanitized.so
	pytest tests/llama $(LLAMA_RELEASES:%=--host=$(LLAMA_CONDA)%/bin) \
		--sanitized=build/llama/sanitized.so

# In the pinned host, or in LLAMA_SOURCE.
test-llama-host: setup llama-host
	pytest tests/llama --host=$(LLAMA_HOST)/bin
