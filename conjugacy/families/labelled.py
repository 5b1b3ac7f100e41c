"""Labels on the axes of a law, by which its elements can be picked."""

from collections.abc import Mapping, Sequence
from copy import copy
from math import prod
from typing import Any, Self

import numpy as np

from conjugacy.errors import InvalidInputError


class Labelled:
    """The part of `Law` that knows its axes by name. Only a posterior's laws have names."""

    dims: tuple[str, ...] = ()
    coords: Mapping[str, Any] = {}

    def with_labels(self, dims: Sequence[str], coords: Mapping[str, Any]) -> Self:
        """The same law, with a name for each axis of its shape, and labels for some of those."""
        law = copy(self)
        law.dims, law.coords = tuple(dims), {dim: coords[dim] for dim in dims if dim in coords}
        return law

    def sel(self: Any, indexers: Mapping[str, Any] | None = None, **labels: Any) -> Any:
        """Pick elements by their labels, as xarray's `sel` does.

        Parameters
        ----------
        indexers, **labels
            For each dimension, a label, a list of labels or a slice of them. A mapping serves for
            dimensions whose names are not identifiers.

        Returns
        -------
        Law
            The picked members of the batch. Picking within one event, such as a category of a
            Dirichlet, gives the elements' marginal laws.

        Examples
        --------
        >>> with pm.Model(coords={"arm": ["old", "new"]}) as model:
        ...     y = pm.Binomial("y", 20, pm.Beta("p", 1, 1, dims="arm"), observed=[4, 9])
        >>> cj.posterior(model)["p"].sel(arm="new")
        Beta(alpha=10, beta=12)
        """
        import xarray as xr

        labels = {**(indexers or {}), **labels}
        if unknown := [dim for dim in labels if dim not in self.dims]:
            raise InvalidInputError(f"The dimensions of this law are {self.dims}, not {unknown}.")
        if not labels:
            return self
        event = self.dims[len(self.batch_shape) :]
        positions = np.arange(prod(self.shape)).reshape(self.shape)
        picked = xr.DataArray(positions, self.coords, self.dims).sel(labels)
        if labels.keys().isdisjoint(event):
            first = picked.isel(dict.fromkeys(event, 0)).values
            law = self[np.unravel_index(first // prod(self.event_shape), self.batch_shape)]
        else:
            law = self._elements(picked.values)
        return law.with_labels(picked.dims, picked.indexes)
