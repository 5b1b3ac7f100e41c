"""Tables for terminals and notebooks. Users' names and labels stay text."""

from collections.abc import Sequence
from html import escape


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = (map(str.ljust, line, widths) for line in lines)
    return "\n".join("  ".join(cells).rstrip() for cells in padded)


def html_table(header: Sequence[str], rows: Sequence[Sequence[str]], caption: str = "") -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        # The classes stop MathJax from reading a name with dollar signs as mathematics.
        opening = f'<{tag} class="tex2jax_ignore mathjax_ignore" style="text-align:left">'
        return f"<tr>{''.join(f'{opening}{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(line(row, "td") for row in rows)
    above = f'<p class="tex2jax_ignore mathjax_ignore">{escape(caption)}</p>' if caption else ""
    return f"{above}<table><thead>{line(header, 'th')}</thead><tbody>{body}</tbody></table>"
