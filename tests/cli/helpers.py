import json
from dataclasses import dataclass

from conjugacy.cli import main

COIN = """
import pymc as pm

def build(data):
    with pm.Model() as model:
        pm.Bernoulli("obs", pm.Beta("p", 2, 5), observed=pm.Data("y", data["y"]))
    return model
"""


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=_refuse)


def command(capture, *arguments):
    capture.readouterr()
    code = main(list(map(str, arguments)))
    outcome = Outcome(code, *capture.readouterr())
    assert "Traceback" not in outcome.err or "--traceback" in arguments
    return outcome


def posterior(capture, *arguments):
    outcome = command(capture, "posterior", *arguments, "--json")
    assert outcome.code == 0, outcome.err
    return outcome.json["posterior"]


def write(path, text):
    path.write_text(text)
    return path
