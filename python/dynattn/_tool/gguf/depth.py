"""Tokens a second against depth, which is the number of tokens already in the KV cache.

The cache is filled once, by a server with dynattn, and saved at each depth. The servers then take
turns to restore it, read one more batch of the text, and generate. Times are the servers' own.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from .host import Host
from .server import Server

BATCH = 512  # the hosts' own
STEPS = 16
ROOM = STEPS + 16  # in the context, after the deepest batch
_CHARACTERS_PER_TOKEN = 16  # far above any tokenizer's mean


@dataclass(frozen=True)
class Speed:
    prefill: float
    """Tokens a second, as is `decoding`."""
    decoding: float
    first_step_seconds: float
    """The step after the prompt, in which dynattn summarises the keys for all later steps."""


def depths_up_to(length: int) -> list[int]:
    """Depths that double, and the last at which a whole batch fits within `length`."""
    last = (length - BATCH - ROOM) // BATCH * BATCH
    doubling = [1 << shift for shift in range(10, last.bit_length()) if 1.3 * (1 << shift) < last]
    return sorted({0, *doubling, max(last, 0)})


class Timer:
    """A running server, its text, and the caches that were saved for it in `folder`."""

    def __init__(self, server: Server, model: Path, text: str, folder: Path) -> None:
        self.server, self.folder = server, folder
        self.context: int = server.ask("/props")["default_generation_settings"]["n_ctx"]
        start = text[: _CHARACTERS_PER_TOKEN * self.context]
        self.tokens: list[int] = server.ask("/tokenize", content=start, add_special=True)["tokens"]
        host, status = server.host, model.stat()
        options = re.sub(r"-t \d+", "", " ".join(host.arguments))  # threads change no key
        self._made_by = (str(host.folder), options, status.st_size, status.st_mtime_ns)
        # A whole batch touches the buffers that the timed ones will use.
        server.complete(self.prompt(min(BATCH, self.context - ROOM)), 2)
        host.check_log(server.log)

    def prompt(self, length: int) -> list[int]:
        if length > len(self.tokens):
            raise ValueError(f"the text has {len(self.tokens)} tokens, but this needs {length}")
        return self.tokens[:length]

    def cache_name(self, depth: int) -> str:
        """The same for stock and for dynattn, but not for another host, model, text or option."""
        digest = hashlib.sha256(repr((self._made_by, self.prompt(depth))).encode())
        return f"{digest.hexdigest()[:16]}-{depth}.slot"

    def fill(self, depth: int, start: int = 0) -> float:
        """Saves the cache at this depth, unless it is there, going on from the one at `start`.

        Returns the seconds that the server took to read those tokens.
        """
        name = self.cache_name(depth)
        if depth == 0 or (self.folder / name).exists():
            return 0
        if start:
            self.server.slot("restore", self.cache_name(start))
        read = self.server.complete(self.prompt(depth), 1, cache_prompt=start > 0)["timings"]
        self.server.slot("save", f"{name}.part")
        for part in sorted(self.folder.glob(f"{name}.part*"), reverse=True):  # ik writes several
            part.replace(part.with_name(part.name.replace(".part", "")))
        return float(read["prompt_ms"]) / 1000

    def time(self, depth: int, batch: int) -> Speed:
        if depth:
            self.server.slot("restore", self.cache_name(depth))
        prompt = self.prompt(depth + batch)
        read = self.server.complete(prompt, 1, cache_prompt=depth > 0)["timings"]
        if abs(read["prompt_n"] - batch) > 1:
            raise OSError(
                f"the host read {read['prompt_n']} tokens in place of {batch}, so it cannot go on "
                "from a saved cache of this model. For a sliding window, give it --swa-full"
            )
        # The server counts the first step as a prompt of one token.
        made = self.server.complete(self.prompt(depth + batch + 1), STEPS + 1)["timings"]
        prefill = 1000 * read["prompt_n"] / read["prompt_ms"]
        return Speed(prefill, 1000 * STEPS / made["predicted_ms"], made["prompt_ms"] / 1000)


@contextmanager
def timers(
    hosts: dict[str, Host], model: Path, text: str, length: int, folder: Path
) -> Iterator[dict[str, Timer]]:
    arguments = ("-c", length, "-np", 1, "--slot-save-path", f"{folder.resolve()}/")
    with ExitStack() as stack:
        yield {
            name: Timer(stack.enter_context(Server(host, model, *arguments)), model, text, folder)
            for name, host in hosts.items()
        }


def stock_and_sparse(host: Host) -> dict[str, Host]:
    return {"stock": replace(host, sparse=False), "dynattn": replace(host, sparse=True)}
