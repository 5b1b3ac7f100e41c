"""Tables for terminals and notebooks. Users' names and labels stay text."""

import re
from collections.abc import Sequence
from html import escape

# Labels come from users' files. These would break a line, or send a terminal commands.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Left-aligned columns, a line to a row. Control characters in a cell become spaces."""
    lines = [[_CONTROL.sub(" ", cell) for cell in line] for line in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = (map(str.ljust, line, widths) for line in lines)
    return "\n".join("  ".join(cells).rstrip() for cells in padded)


def html_table(header: Sequence[str], rows: Sequence[Sequence[str]], caption: str = "") -> str:
    """The same table for a notebook, with every cell escaped."""

    def line(cells: Sequence[str], tag: str) -> str:
        # The classes stop MathJax from reading a name with dollar signs as mathematics.
        opening = f'<{tag} class="tex2jax_ignore mathjax_ignore" style="text-align:left">'
        return f"<tr>{''.join(f'{opening}{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(line(row, "td") for row in rows)
    above = f'<p class="tex2jax_ignore mathjax_ignore">{escape(caption)}</p>' if caption else ""
    return f"{above}<table><thead>{line(header, 'th')}</thead><tbody>{body}</tbody></table>"
