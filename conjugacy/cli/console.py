"""Standard output: text as it comes, or else one JSON object and nothing besides."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Console:
    """A command says its result as text and records it in `document`. One of them is printed."""

    as_json: bool
    document: dict[str, Any] = field(default_factory=dict)

    def say(self, text: object) -> None:
        if not self.as_json:
            print(text, flush=True)


@contextmanager
def _output_to_errors() -> Iterator[None]:
    """At the descriptor too, which compiled code and child processes write to."""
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
    console = Console(as_json)
    if not as_json:
        yield console
        return
    with _output_to_errors():
        yield console
    # JSON has no NaN or infinity, so they become null.
    finite = json.loads(json.dumps(console.document), parse_constant=lambda _: None)
    print(json.dumps(finite))
