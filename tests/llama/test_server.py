"""A real llama-server gives stock's answers: closely with sparsity off, and nearly with it on."""

import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tiny_gguf import NEEDLE, WORDS, words

from dynattn._tool.gguf.host import Host
from dynattn._tool.gguf.server import Server

# The most that a likely token's log probability may move. Stock rounds its queries to the type of
# the keys, which is most of the first figure.
DENSE, SPARSE = 0.05, 0.3
TOLERANCE = 0.05
REPORT = r"(\d+) of (\d+) decoding steps had a summary of their keys; skipped (\S+)%"


def generate(server, prompt, count=4, **more):
    """Each step's log probabilities, by token. The text is forced, so that a near tie cannot send
    two servers different ways."""
    answer = server.complete(prompt, count, n_probs=24, logit_bias=[[WORDS[0], 100]], **more)
    steps = answer["completion_probabilities"]
    assert len(steps) == count
    return [{top["id"]: top["logprob"] for top in step["top_logprobs"]} for step in steps]


def distance(stock, ours):
    return max(
        abs(ours_step.get(token, -np.inf) - step[token])
        for step, ours_step in zip(stock, ours, strict=True)
        for token in list(step)[:4]
    )


def with_needle(prompt, position):
    return [*prompt[:position], NEEDLE, *prompt[position + 1 :]]


def summarised_share(log):
    summarised, steps, _ = map(float, re.search(REPORT, log).groups())
    return summarised / max(steps, 1)


@pytest.fixture
def run(tools, model, tmp_path, monkeypatch):
    """Gives what a conversation returns, and the server's log. No tolerance means stock."""
    monkeypatch.setenv("DYNATTN_LOG", "1")

    def run(conversation, flags, architecture="llama", tolerance=None):
        host = Host(tools, sparse=tolerance is not None, tolerance=tolerance)
        common = ["-t", 1, "--fit", "off", "--slot-save-path", tmp_path]
        with Server(host, model(architecture), *common, *flags.split()) as server:
            result = conversation(server)
        return result, server.log

    return run


@pytest.fixture
def check(run):
    """Holds a conversation to stock's answers, and gives them with the share of the decoding steps
    that had a summary. With `exactly`, it does so with sparsity off too."""

    def check(
        conversation,
        flags,
        architecture="llama",
        limits=(DENSE, SPARSE),
        measure=distance,
        exactly=True,
    ):
        stock, _ = run(conversation, flags, architecture)
        if exactly:
            dense, log = run(conversation, flags, architecture, 0)
            assert re.search(REPORT, log).group(1, 3) == ("0", "0.0")
            assert measure(stock, dense) < limits[0]
        sparse, log = run(conversation, flags, architecture, TOLERANCE)
        assert float(re.search(REPORT, log)[3]) > 1
        assert measure(stock, sparse) < limits[1]
        return stock, summarised_share(log)

    return check


@pytest.mark.parametrize("flags", ["", "-np 1 -fa on"])
def test_summaries_last_through_decoding(check, flags):
    prompt = with_needle(words(2040, 0), 300)
    _, summarised = check(lambda server: generate(server, prompt, 24), f"-c 4096 {flags}")
    assert summarised > 0.9


@pytest.mark.parametrize("architecture", ["gemma4", "lfm2", "deepseek2"])
def test_shared_keys_hybrid_layers_and_latent_attention(check, architecture):
    """Half of gemma4's layers have a full sliding window, whose steps are exact."""
    prompt = with_needle(words(1100, 0), 300)
    _, summarised = check(lambda server: generate(server, prompt, 16), "-c 2048", architecture)
    assert summarised > (0.45 if architecture == "gemma4" else 0.9)


def test_a_client_gets_the_same_probabilities_whatever_its_neighbour_sends(run):
    def beside(other):
        def conversation(server):
            answers = server.complete([words(1100, 0), other], 24, n_probs=4)
            return min(answers, key=lambda answer: answer["index"])["completion_probabilities"]

        return run(conversation, "-c 4096 --cache-ram 0", tolerance=TOLERANCE)[0]

    assert beside(words(333, 1)) == beside([NEEDLE] * 333)


def test_decoding_stays_sparse_while_other_clients_come_and_go(run):
    """The long answer goes on in the cells that the first client frees, before its own."""

    def conversation(server):
        server.complete(words(900, 0), 1, id_slot=0)
        with ThreadPoolExecutor(1) as client:
            long = client.submit(server.complete, words(1200, 1), 400, id_slot=1)
            while not long.done():
                server.complete(words(20, 2), 1, id_slot=0)
                time.sleep(0.1)
            return long.result()

    _, log = run(conversation, "-c 4096 -np 2 -kvu --cache-ram 0", tolerance=TOLERANCE)
    assert summarised_share(log) > 0.9


def test_several_completions_of_a_prompt_that_nearly_fills_the_context(run):
    def conversation(server):
        return server.ask(
            "/completion", prompt=words(1700, 0), n_predict=24, n_cmpl=4, seed=1, ignore_eos=True
        )

    answers, log = run(conversation, "-c 2048", tolerance=TOLERANCE)
    assert len(answers) == 4
    assert summarised_share(log) > 0.9


@pytest.mark.parametrize("flags", ["-t 3", "-t 8 --cpu-strict 1 --cpu-mask ff", "-t 64"])
def test_no_thread_is_created_while_decoding(run, flags):
    """Linux numbers each new thread afresh."""

    def conversation(server):
        threads = Path(f"/proc/{server.process.pid}/task")
        generate(server, words(300, 0), 2)
        before = set(threads.iterdir())
        generate(server, words(300, 0), 3)
        return set(threads.iterdir()) - before

    created, log = run(conversation, f"-c 1024 {flags}", tolerance=TOLERANCE)
    assert not created
    assert summarised_share(log) > 0.9


@pytest.mark.parametrize("architecture", ["llama", "gemma4", "deepseek2"])
def test_under_sanitizers(run, pytestconfig, monkeypatch, architecture):
    if not pytestconfig.option.sanitized or not shutil.which("gcc"):
        pytest.skip("no back end was built with sanitizers; `make test-llama` builds one")
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    monkeypatch.setenv("LD_PRELOAD", f"{runtime}:{pytestconfig.option.sanitized.resolve()}")
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")  # the host's own would fail it

    def conversation(server):
        server.complete([words(800, 0), words(40, 1)], 8)
        server.ask("/completion", prompt=words(750, 0), n_predict=4, n_cmpl=3, ignore_eos=True)
        return server

    server, log = run(conversation, "-c 4096 -t 2 -ctk f32 -ctv f32", architecture)
    assert server.process.returncode == 0, log
    assert summarised_share(log) > 0.3


@pytest.mark.parametrize("flags", ["-kvu -c 8192", "-no-kvu -c 8192"])
def test_parallel_sequences(check, flags):
    """Their cells interleave, and batches mix prompts with steps. Then each goes on."""
    prompts = [with_needle(words(900 + 250 * i, i), 100 + 200 * i) for i in range(4)]

    def client(server, i):
        first = generate(server, prompts[i], 40, id_slot=i)
        return first + generate(server, prompts[i] + [WORDS[0]] * 40 + words(70, i), id_slot=i)

    def conversation(server):
        with ThreadPoolExecutor(4) as clients:
            return [step for steps in clients.map(client, [server] * 4, range(4)) for step in steps]

    check(conversation, f"-np 4 --cache-ram 0 {flags}")


def test_a_reused_prefix_and_a_rewritten_end(check):
    """The last prompts rewrite a few keys at the end of a summarised segment, in short steps."""
    prompt = words(1540, 1)
    prompts = [prompt, prompt[:700] + words(840, 2), prompt, with_needle(prompt, 1534)]
    stock, _ = check(lambda server: [s for p in prompts for s in generate(server, p)], "-c 2048")
    assert distance(stock[8:12], stock[12:]) > 3 * SPARSE


@pytest.mark.parametrize("flags", ["-np 1", "-np 2 -kvu"])
def test_a_restored_slot_that_differs_in_one_token(check, flags):
    """No graph writes that key, and the calls after it are steps."""
    plain = words(1600, 3)
    needled = with_needle(plain, 700)

    def conversation(server):
        generate(server, needled, id_slot=0)
        server.slot("save", "needled")
        before = generate(server, plain, id_slot=0)
        server.slot("restore", "needled")
        assert server.complete(needled, 1, id_slot=0)["timings"]["prompt_n"] == 1
        return before + generate(server, needled, id_slot=0)

    stock, _ = check(conversation, f"-c 2048 --cache-ram 0 {flags}", exactly=False)
    assert distance(stock[:4], stock[4:]) > 3 * SPARSE


@pytest.mark.parametrize(
    ("flags", "limits"), [("-np 1", (DENSE, SPARSE)), ("-np 1 -ctk q8_0 -ctv q8_0", (0.4, 0.5))]
)
def test_a_shifted_context(check, flags, limits):
    prompt = with_needle(words(1520, 4), 1000)

    def conversation(server):
        return generate(server, prompt, 40, n_keep=10, n_discard=100)

    check(conversation, f"-c 1536 --context-shift {flags}", limits=limits)


def test_chunks_that_the_host_moves_to_reuse_them(check):
    prompt = with_needle(words(1800, 5), 1200)

    def conversation(server):
        before = generate(server, prompt)
        shorter = prompt[:600] + prompt[900:]
        assert server.complete(shorter, 1)["timings"]["prompt_n"] < 10
        return before + generate(server, shorter + words(30, 6))

    check(conversation, "-c 2048 --cache-reuse 32", exactly=False)


def test_rejected_drafts(run, model):
    """Drafts cross the end of a segment. The server gives no probabilities for them, so stock
    judges each token afterwards."""
    prompt = with_needle(words(1520, 7), 200)
    flags = f"-md {model('llama', 1)} --spec-type draft-simple --spec-draft-p-min 0"
    answer, log = run(
        lambda server: server.complete(prompt, 32),
        f"-c 2048 -np 1 {flags} --spec-draft-n-max 5",
        tolerance=TOLERANCE,
    )
    assert answer["timings"]["draft_n"] - answer["timings"]["draft_n_accepted"] > 50
    assert all(int(some) > 0.8 * int(steps) for some, steps, _ in re.findall(REPORT, log))
    assert len(re.findall(REPORT, log)) == 2
    tokens = answer["tokens"]
    steps, _ = run(
        lambda server: [generate(server, prompt + tokens[:i], 1)[0] for i in range(32)], "-c 2048"
    )
    for token, step in zip(tokens, steps, strict=True):
        assert step[token] > max(step.values()) - SPARSE


@pytest.mark.parametrize("flags", ["-np 1", "-np 2 -kvu"])
@pytest.mark.parametrize("architecture", ["gemma2", "gpt-oss"])
def test_sliding_windows_with_softcap_or_sinks(check, architecture, flags):
    """The window's ring of cells wraps, and the needle leaves the window while decoding."""
    prompt = with_needle(words(2600, 8), 1910)
    check(lambda server: generate(server, prompt, 20), f"-c 4096 {flags}", architecture)


@pytest.mark.parametrize(
    ("keys", "values", "limits"),
    [
        ("q8_0", "q8_0", (0.4, 0.5)),
        ("q4_0", "q4_0", (0.8, 0.8)),
        ("bf16", "f32", (0.2, SPARSE)),
        ("f32", "f32", (DENSE, SPARSE)),
    ],
)
def test_types_of_cache(check, keys, values, limits):
    prompt = with_needle(words(1100, 9), 300)
    flags = f"-c 2048 -ctk {keys} -ctv {values}"
    _, summarised = check(lambda server: generate(server, prompt, 8), flags, limits=limits)
    assert summarised > 0.7


def test_an_encoder_with_two_texts_in_a_batch(check):
    def conversation(server):
        texts = [words(1200, 10), words(700, 11)]
        answers = sorted(server.ask("/embedding", content=texts), key=lambda text: text["index"])
        return np.vstack([answer["embedding"][::50] for answer in answers])

    def error(stock, ours):
        return np.max(np.linalg.norm(ours - stock, axis=1) / np.linalg.norm(stock, axis=1))

    flags = "--embeddings --pooling none -c 4096 -b 2048 -ub 2048"
    _, summarised = check(conversation, flags, "bert", (0.01, 0.05), error)
    assert summarised == 0


@pytest.mark.parametrize(
    ("architecture", "flags", "length", "reason"),
    [
        ("bloom", "", 600, "the model uses ALiBi"),
        ("llama", "-fa off", 600, "flash attention is off. Pass -fa on"),
        (
            "llama",
            "-ctk q5_0 -ctv q5_0",
            600,
            "dynattn cannot read this type of KV cache. Give -ctk",
        ),
        ("llama", "", 16, "some calls have too few keys"),
    ],
)
def test_what_it_declines_is_stock_to_the_bit(run, architecture, flags, length, reason):
    def conversation(server):
        return generate(server, words(length, 12))

    ours, log = run(conversation, f"-c 1024 {flags}", architecture, TOLERANCE)
    assert log.count(f"dynattn: leaving attention to the host, because {reason}") == 1
    assert not re.search(REPORT, log)
    assert ours == run(conversation, f"-c 1024 {flags}", architecture)[0]
