"""Let objects that hold a PyMC model be pickled and deep-copied.

A model has closures, which only cloudpickle can write. Our reading of a model has many more, so
it is never written: it is read again from the model's graph when the pickle is opened.
"""

import copy
import copyreg
import io
import pickle
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle
import pymc as pm
from pytensor.graph.traversal import toposort

from conjugacy.graph.binding import Binding

type Recipe = tuple[Callable[..., Any], tuple[Any, ...]]


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Binding):
            thing = copy.copy(thing)
            thing.forget()
        elif not isinstance(thing, pm.Model):  # a model's own __reduce__ may be what called us
            return super().reducer_override(thing)
        return copyreg.__newobj__, (type(thing),), thing.__getstate__()  # type: ignore[attr-defined]


def _variables(model: pm.Model) -> Iterable[Any]:
    return [*model.named_vars.values(), *model.rvs_to_values.values()]


def recipe(model: pm.Model, function: Callable[..., Any], *arguments: Any) -> Recipe:
    """A value for `__reduce__` that calls `function(*arguments)`, which may refer to `model`."""
    file = io.BytesIO()
    # With each node written after its inputs, a deep graph does not exhaust Python's stack.
    _Pickler(file).dump((list(toposort(_variables(model))), function, arguments))
    return _follow, (file.getvalue(),)


def _follow(written: bytes) -> Any:
    _, function, arguments = pickle.loads(written)
    return function(*arguments)


class PortableModel(pm.Model):
    """A PyMC model that `pickle` and `copy.deepcopy` can copy, even if it has initial values."""

    def __reduce__(self) -> Recipe:
        return recipe(self, _same, self)

    def __deepcopy__(self, memo: Any) -> "PortableModel":
        return pickle.loads(pickle.dumps(self))


def _same[T](thing: T) -> T:
    return thing
