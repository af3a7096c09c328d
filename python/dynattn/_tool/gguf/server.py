"""A llama-server of our own, on the loopback interface."""

import json
import socket
import subprocess
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, Self

from .host import Host, failure

_SECONDS_TO_STOP = 10


class Server:
    """Use it in a `with` statement."""

    def __init__(self, host: Host, model: Path, *arguments: object) -> None:
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self.port = unused.getsockname()[1]
        self.host, self._program = host, host.program("llama-server")
        words = ["-m", model, *host.arguments, *arguments, "--host", "127.0.0.1", "--port"]
        variables = host.environment()
        variables.pop("LLAMA_API_KEY", None)
        self._folder = tempfile.TemporaryDirectory()
        self._final_log: str | None = None
        with Path(self._folder.name, "output").open("wb") as output:
            self.process = subprocess.Popen(
                [self._program, *map(str, words), str(self.port)],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    @property
    def log(self) -> str:
        """What it has printed so far."""
        if self._final_log is not None:
            return self._final_log
        return Path(self._folder.name, "output").read_text("utf-8", errors="replace")

    def __enter__(self) -> Self:
        try:
            while not self._is_ready():
                if self.process.poll() is not None:
                    raise failure(self._program, self.log)
                time.sleep(0.02)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self.process.terminate()
        try:
            self.process.wait(0.1 if any(error) else _SECONDS_TO_STOP)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._final_log = self.log
        self._folder.cleanup()

    def _is_ready(self) -> bool:
        try:
            self.ask("/health")
        except OSError:
            return False
        return True

    def ask(self, path: str, **body: object) -> Any:
        connection = HTTPConnection("127.0.0.1", self.port)
        try:
            connection.request(
                "POST" if body else "GET",
                path,
                json.dumps(body) if body else None,
                {"Content-Type": "application/json"},
            )
            response = connection.getresponse()
            answer = response.read().decode(errors="replace")
        except ConnectionError:
            raise failure(self._program, self.log) from None
        finally:
            connection.close()
        if response.status != 200:
            raise OSError(f"llama-server answered {path} with {answer}")
        return json.loads(answer)

    def complete(self, prompt: list[int] | list[list[int]], count: int, **more: object) -> Any:
        """Generates exactly `count` tokens, each the likeliest."""
        fixed = {"temperature": 0, "top_k": 1, "ignore_eos": True, "return_tokens": True}
        return self.ask("/completion", prompt=prompt, n_predict=count, **fixed | more)

    def slot(self, action: str, filename: str, slot: int = 0) -> Any:
        """Saves or restores a slot's KV cache, under --slot-save-path."""
        return self.ask(f"/slots/{slot}?action={action}", filename=filename)
