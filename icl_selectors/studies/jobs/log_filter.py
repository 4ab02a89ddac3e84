"""Keeps API keys out of a job's log, whoever prints them. It is a process, so that it outlives a crash of the job."""

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress


@contextmanager
def hiding(secrets: Sequence[str]) -> Iterator[None]:
    """Covers all that this process and its children print."""
    if not secrets:
        yield
        return
    process, log = subprocess.Popen([sys.executable, "-I", "-S", __file__], stdin=subprocess.PIPE), os.dup(1)
    assert process.stdin
    with process.stdin as pipe:
        pipe.write(json.dumps(secrets).encode() + b"\n")
        for stream in (1, 2):
            os.dup2(pipe.fileno(), stream)
    try:
        yield
    finally:
        for stream in (1, 2):
            os.dup2(log, stream)
        with suppress(subprocess.TimeoutExpired):  # a back end's own processes may still hold the pipe
            process.wait(timeout=1)


def _copy() -> None:
    for number in (signal.SIGTERM, signal.SIGUSR2):  # Slurm signals every process of a job
        signal.signal(number, signal.SIG_IGN)
    source = sys.stdin.buffer
    pattern = re.compile(b"|".join(re.escape(os.fsencode(secret)) for secret in json.loads(source.readline())))
    rest = b""
    while chunk := source.read1():  # type: ignore[union-attr]
        text = rest + chunk
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1  # a key may come in two pieces, but on one line
        sys.stdout.buffer.write(pattern.sub(b"***", text[:end]))
        sys.stdout.buffer.flush()
        rest = text[end:]
    sys.stdout.buffer.write(pattern.sub(b"***", rest))


if __name__ == "__main__":
    _copy()
