"""Write standard output: text as it comes, or else one JSON object and nothing besides."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from typing import Any

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Blank the control characters with which a file's labels could drive the terminal."""
    return _CONTROLS.sub(" ", str(text))


@dataclass
class Console:
    """A command says its result as text and records it in `document`. One of them is printed."""

    as_json: bool
    document: dict[str, Any] = field(default_factory=dict)

    def say(self, text: object) -> None:
        """Print text, unless the output is JSON."""
        if not self.as_json:
            print(printable(text), flush=True)


@contextmanager
def _output_to_errors() -> Iterator[None]:
    """Redirect the descriptor too, since compiled code and child processes write to it."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


@contextmanager
def console_for(as_json: bool) -> Iterator[Console]:
    """Give a command its console, and print the JSON once the command has succeeded."""
    console = Console(as_json)
    if not as_json:
        yield console
        return
    with _output_to_errors():
        yield console
    # JSON has no NaN or infinity, so they become null.
    finite = json.loads(json.dumps(console.document), parse_constant=lambda _: None)
    print(json.dumps(finite))
