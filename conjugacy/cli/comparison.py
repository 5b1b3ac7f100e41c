"""Print posterior moments as a table, alone or side by side."""

from collections.abc import Mapping
from itertools import islice

import numpy as np

from conjugacy.cli.solutions import Moments
from conjugacy.inference.display import text_table
from conjugacy.inference.summary import SHOWN_ELEMENTS, formatted_numbers
from conjugacy.routes.trees import Labels


def moments_table(columns: Mapping[str, Mapping[str, Moments]], labels: Labels) -> str:
    """Make a table with a row for each element, and each source's mean and sd as columns."""
    header = ["variable", *(f"{source} {part}" for source in columns for part in ("mean", "sd"))]
    rows = []
    for name, first in next(iter(columns.values())).items():
        sources = [moments[name] for moments in columns.values()]
        elements = labels.elements(name, first.mean.shape)
        for place, element in enumerate(islice(elements, SHOWN_ELEMENTS)):
            pairs = (
                formatted_numbers(each.mean.flat[place], each.sd.flat[place]) for each in sources
            )
            rows.append([element, *(number for pair in pairs for number in pair)])
        if (more := np.size(first.mean) - SHOWN_ELEMENTS) > 0:
            rows.append([f"... {more:,} more", *[""] * (len(header) - 1)])
    return text_table(header, rows)
