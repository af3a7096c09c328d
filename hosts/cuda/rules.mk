TEST_TARGETS += test-cuda-twin
OPTIONAL_TESTS += test-cuda-nvcc
NEEDS_test-cuda-nvcc := nvcc
.PHONY: test-cuda gpu-check

test-cuda: test-cuda-twin $(call runnable,test-cuda-nvcc)

# The twin's C tests are part of test-c.
test-cuda-twin: c-build setup
	DYNATTN_LIBRARY_DIR=$(CURDIR)/build/release/lib pytest tests/cuda

# A spill is an error. ptxas only remarks on a wgmma pipeline that it had to serialise, and only
# when it compiles, so the folder goes too.
test-cuda-nvcc: .venv/dependencies
	$(call build,nvcc,-DDYNATTN_CUDA=ON -DDYNATTN_WERROR=ON \
		-DCMAKE_BUILD_TYPE=None) --target dynattn_cuda >build/nvcc.log && \
		! grep 'Performance Loss' build/nvcc.log || { cat build/nvcc.log; rm -r build/nvcc; false; }

# Needs a GPU, nvcc, CMake and a Python that has torch and its own headers. Sets up nothing and
# uses no network. STEPS picks some steps, and ARGS goes to the benchmark.
GPU_PYTHON ?= python3
GPU_RESULTS ?= build/gpu/results
gpu-check:
	$(GPU_PYTHON) tests/cuda/gpu_check.py --results $(GPU_RESULTS) --benchmark='$(ARGS)' $(STEPS)
