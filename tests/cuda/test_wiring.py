"""How `dynattn.attention` and `dynattn.enable` reach the back end."""

import contextlib
import io
import subprocess
import sys
import tempfile
import unittest
import warnings
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import torch
from support import DEVICE, ON_GPU, CudaTest, exact_scores, needs_gpu, operands, oracle

import dynattn
from dynattn._binding.cuda import library
from dynattn._binding.pytorch import attention_in_model
from dynattn.cuda import attention_and_pattern, benchmark


class Attention(CudaTest):
    def test_the_cpu_package_does_not_load_it(self):
        code = "import sys, dynattn; sys.exit('dynattn.cuda' in sys.modules)"
        assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

    def test_a_missing_back_end_says_how_to_build_it(self):
        self.patch(library, "NAME", "absent")
        library.load.cache_clear()
        for run in (dynattn.attention, attention_in_model):
            with self.assertRaisesRegex(NotImplementedError, "DYNATTN_CUDA=ON"):
                run(*operands(2, 2))

    def test_short_inputs_run_dense_and_say_so(self):
        for rows, alignment, isa in (
            (9, "top_left", "pytorch"),
            (1, "top_left", "pytorch"),
            (1, "bottom_right", "pytorch"),
            (9, "bottom_right", "cuda"),
        ):
            with self.subTest(rows=rows, alignment=alignment):
                q, k, v = operands(rows, 40, batch=2, heads=4, key_heads=2)
                stats, problem = dynattn.Stats(), {"is_causal": True, "alignment": alignment}
                output = dynattn.attention(q, k, v, enable_gqa=True, stats=stats, **problem)
                scores = exact_scores(q, k, **problem)
                self.assert_near(output, oracle(scores, v))
                assert (stats.path, stats.isa) == ("dense", isa)
                assert "too few" in stats.note
                assert stats.kept == stats.visible == scores.isfinite().sum()

    def test_later_decoding_steps_need_no_plan_and_no_counting_kernel(self):
        q, k, v = operands(1, 40, heads=2, key_heads=2)
        stats = dynattn.Stats()
        dynattn.attention(q, k[:, :, :39], v[:, :, :39], stats=stats)
        with self.assertRaisesRegex(ValueError, "tolerance"):
            dynattn.attention(q, k, v, tolerance=7)
        with mock.patch.object(library.load(), "plan", side_effect=AssertionError):
            self.assert_near(dynattn.attention(q, k, v, stats=stats), oracle(exact_scores(q, k), v))
        assert type(stats.head_kept) is list
        assert stats.head_kept == [79, 79]

    def test_sinks_join_the_denominator(self):
        q, k, v = operands(5, 9, heads=2, key_heads=2)
        sinks = torch.tensor([3, -1], device=DEVICE, dtype=q.dtype)
        for method in ({}, {"method": "xm"}):
            output, pattern = attention_and_pattern(q, k, v, sinks=sinks, **method)
            self.assert_near(output, oracle(exact_scores(q, k), v, pattern, sinks))
            assert torch.equal(dynattn.attention(q, k, v, sinks=sinks, **method), output)

    def test_statistics_add_up_across_devices(self):
        q, k, v = operands(2, 5, heads=2)
        stats = dynattn.Stats()
        for _ in range(2):
            dynattn.attention(*(x.float().cpu().numpy() for x in (q, k, v)), stats=stats)
            with torch.inference_mode():
                dynattn.attention(q, k, v, stats=stats, never_dense=True)
            dynattn.attention(q, k, v, stats=stats)
        assert stats.head_kept == [60, 60]
        assert stats.paths == {"dense": 4, "sparse": 2}

    def test_any_number_of_dimensions(self):
        q, k, v = operands(3, 7, batch=2)
        expected = oracle(exact_scores(q, k[:1]), v[:1])
        self.assert_near(dynattn.attention(q[0, 0], k[0, 0], v[0, 0]), expected[0, 0])
        self.assert_near(dynattn.attention(q[None], k[:1], v[:1]), expected[None])
        assert dynattn.attention(q[:, :, :0], k, v).shape == (2, 1, 0, 64)
        assert not dynattn.attention(q, k[:, :, :0], v[:, :, :0]).any()

    def test_refusals_name_their_cause(self):
        q, k, v = operands(4, 4)
        for word, keywords in {
            "mask": {"attn_mask": torch.ones(4, 4, dtype=torch.bool, device=DEVICE)},
            "window": {"window": (2, 0)},
            "softcap": {"softcap": 30},
            "return_lse": {"return_lse": True},
            "page_table": {"page_table": [[0]]},
            "threads": {"threads": 2},
            "cache": {"cache": dynattn.Cache()},
            "time_stages": {"stats": dynattn.Stats(time_stages=True)},
        }.items():
            with self.assertRaisesRegex(NotImplementedError, word):
                dynattn.attention(q, k, v, **keywords)
        with self.assertRaisesRegex(NotImplementedError, "bf16 or f16"):
            dynattn.attention(q.float(), k.float(), v.float())
        with self.assertRaisesRegex(ValueError, "key is not a CUDA tensor"):
            dynattn.attention(q, k.float().cpu().numpy(), v)
        with self.assertRaisesRegex(ValueError, "sinks has shape"):
            dynattn.attention(q, k, v, sinks=[0, 0])
        with self.assertRaisesRegex(ValueError, r"extents\[0\]"):
            dynattn.attention(q, k, v, extents=[(0, 5, 0, 4)])
        with self.assertRaisesRegex(NotImplementedError, "CUDA"):
            dynattn.attention(q.requires_grad_(), k, v).sum().backward()

    def test_torch_compile(self):
        def run(q, k, v):
            return dynattn.attention(q, k, v, is_causal=True, never_dense=True)

        compiled = torch.compile(run, fullgraph=True, backend="eager")
        for length in (9, 20):
            q, k, v = operands(length, length)
            assert torch.equal(compiled(q, k, v), run(q, k, v))

    @needs_gpu
    def test_a_graph_replays_with_new_extents(self):
        for options in ({"never_dense": True}, {"method": "xm"}):
            inputs = operands(300, 900)
            extents = torch.tensor([[0, 300, 0, 900]], device=DEVICE)
            dynattn.attention(*inputs, extents=extents, **options)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):  # on a stream of its own
                output = dynattn.attention(*inputs, extents=extents, **options)
            extents[0, 2] = 77
            graph.replay()
            assert torch.equal(output, dynattn.attention(*inputs, extents=extents, **options))


class Handover(CudaTest):
    def test_pytorch_gets_the_same_problem_as_the_cpu(self):
        q, k, v = operands(6, 9, batch=2, heads=4, key_heads=2, dtype=torch.float32)
        mask, bias = torch.rand(2, 1, 6, 9) < 0.5, torch.randn(1, 4, 6, 9)
        mask[:, :, 2] = False
        padded = {"extents": [(1, 5, 2, 8), (0, 6, 0, 4)], "is_causal": True}
        for problem in (
            {"is_causal": True},
            {"window": (2, 1), "alignment": "bottom_right"},
            {"attn_mask": mask, "bias": bias, "scale": 0.1},
            {"attn_mask": torch.where(mask, bias, torch.finfo().min)},
            padded,
            padded | {"alignment": "bottom_right", "window": (1, None)},
        ):
            results = []
            for run, move in (
                (attention_in_model, lambda x: x.to(DEVICE)),
                (dynattn.attention, lambda x: x.cpu().numpy()),
            ):
                stats = dynattn.Stats()
                moved = {name: move(x) if torch.is_tensor(x) else x for name, x in problem.items()}
                with warnings.catch_warnings(action="ignore"):
                    output = run(*map(move, (q, k, v)), enable_gqa=True, stats=stats, **moved)
                results.append((torch.as_tensor(output).cpu(), list(stats.head_visible)))
            torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)

    def test_what_pytorch_cannot_stand_in_for_is_refused(self):
        q, k, v = operands(4, 4)
        with self.assertRaisesRegex(NotImplementedError, "softcap"):
            attention_in_model(q, k, v, softcap=30)
        with self.assertRaisesRegex(NotImplementedError, "window"):
            attention_in_model(q, k, v, method="xm", window=(1, 1))


@unittest.skipUnless(find_spec("transformers"), "needs transformers")
class Models(CudaTest):
    def model(self, window=None):
        from transformers import MistralConfig, MistralForCausalLM

        config = MistralConfig(
            vocab_size=50,
            hidden_size=64,
            intermediate_size=32,
            num_hidden_layers=2,
            num_attention_heads=2,
            num_key_value_heads=1,
            sliding_window=window,
            initializer_range=0.1,
            pad_token_id=0,
            eos_token_id=None,
        )
        return MistralForCausalLM(config).to(DEVICE, torch.float16).eval()

    def compare(self, model, padding, **options):
        """The logits at real tokens against PyTorch's attention. Returns the statistics."""
        ids = torch.randint(1, 50, (2, 24), device=DEVICE)
        real = torch.ones_like(ids)
        real[0, padding] = 0
        with torch.no_grad():
            expected = model(ids, attention_mask=real).logits
            switch = dynattn.enable(model, **options)
            logits = model(ids, attention_mask=real).logits
        torch.testing.assert_close(logits[real == 1], expected[real == 1], rtol=0, atol=0.02)
        return switch.stats

    def test_padded_batches_run_on_our_kernels(self):
        for padding in (slice(0, 5), slice(19, 24)):
            stats = self.compare(self.model(), padding, never_dense=True)
            assert (stats.paths, stats.isa) == ({"sparse": 2}, "cuda")
            assert stats.visible == 2 * 2 * (19 * 20 + 24 * 25) // 2

    def test_the_rest_goes_to_pytorch_and_is_counted(self):
        for word, model, padding in (
            ("window", self.model(window=8), slice(0, 5)),
            ("mask", self.model(), slice(5, 9)),
            ("bf16 or f16", self.model().float(), slice(19, 24)),
        ):
            with self.assertWarnsRegex(UserWarning, word):
                stats = self.compare(model, padding, never_dense=True)
            assert (stats.paths, stats.isa, stats.density) == ({"dense": 2}, "pytorch", 1)
            assert word in stats.note

    def test_training_goes_to_pytorch(self):
        model, ids = self.model(), torch.randint(1, 50, (1, 9), device=DEVICE)
        dynattn.enable(model, never_dense=True)
        with self.assertWarnsRegex(UserWarning, "gradients"):
            model(ids, labels=ids).loss.backward()
        assert model.model.layers[0].self_attn.k_proj.weight.grad.any()

    def test_generate(self):
        model, ids = self.model(), torch.randint(1, 50, (2, 5), device=DEVICE)
        ids[0, :2] = 0
        arguments = {"attention_mask": ids != 0, "max_new_tokens": 4, "do_sample": False}
        expected = model.generate(ids, **arguments)
        switch = dynattn.enable(model)
        assert torch.equal(model.generate(ids, **arguments), expected)
        assert switch.stats.paths == {"dense": 8}


class Benchmark(CudaTest):
    @unittest.skipUnless(find_spec("safetensors"), "needs safetensors")
    def test_it_runs_at_a_small_size(self):
        from dynattn._formats.captures import Capture, Layer, write_capture

        if not ON_GPU:
            self.patch(torch.cuda, "synchronize", lambda: None)
            self.patch(torch.cuda, "get_device_name", lambda: "the twin")
        q, k, v = (x.float().cpu().numpy() for x in operands(9, 9))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "capture.safetensors")
            write_capture(Capture("model", [Layer("layer", q, k, v, False, 0.1)]), path)
            printed, names = self.run_benchmark("--activations", str(path))
        attention, break_even = ["default", "threshold", "dense", "xm"], ["default", "sparse"] * 2
        assert names == [*attention, *break_even, *["sddmm", "softmax", "spmm"] * 4]
        assert "layer, real (1, 1, 5, 64)" in printed
        assert "layer, built by repeating 9 real tokens (1, 1, 40, 64)" in printed
        assert "95% dropped" in printed
        printed, names = self.run_benchmark("--parts", "break-even")
        assert names == break_even
        assert "synthetic (1, 2, 20, 64)" in printed

    @staticmethod
    def run_benchmark(*arguments):
        """What it prints, and the name of each contender."""
        small = "--lengths 40 --break-even-lengths 5 20 --head-sizes 64 --heads 2 --rounds 1"
        with contextlib.redirect_stdout(io.StringIO()) as out:
            benchmark.main([*small.split(), "--device", DEVICE, *arguments])
        lines = out.getvalue().splitlines()
        return out.getvalue(), [line.split()[0] for line in lines if line.startswith(" ")]
