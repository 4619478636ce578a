"""Rows of plain text, written as a Markdown or a LaTeX table."""

import re
import unicodedata
from typing import NamedTuple

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
}
_LATEX |= {character: "\\" + character for character in "&%$#_{}"}
# After the end of a row, LaTeX would take these for its options.
_LATEX |= {"[": "{[}", "*": "{*}", "`": r"\textasciigrave{}"}
_MATH = {"<": "<", ">": ">", "|": "|", "±": r"\pm", "²": "^2", "³": "^3"}
_MATH |= {"≤": r"\leq", "≥": r"\geq", "≈": r"\approx", "∞": r"\infty"}
_MATH |= {"\N{MINUS SIGN}": "-"}
_GREEK = re.compile(r"GREEK (SMALL|CAPITAL) LETTER (\w+)")
_UNLIKE_LATIN = "gamma delta theta lambda xi pi sigma upsilon phi psi omega"
# An underscore within a word marks nothing.
_MARKDOWN = re.compile(r"[\\|*<`\[~$]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")


def as_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def as_latex(text: str) -> str:
    escaped = "".join(map(_in_latex, " ".join(text.split())))
    return re.sub(r"-(?=-)", "-{}", escaped)  # Two would join into a dash.


def _in_latex(character: str) -> str:
    if character in _MATH:
        return f"${_MATH[character]}$"
    if not (greek := _GREEK.fullmatch(unicodedata.name(character, ""))):
        return _LATEX.get(character, character)
    name = greek[2].lower().replace("lamda", "lambda")
    if greek[1] == "SMALL":
        return "$o$" if name == "omicron" else f"$\\{name}$"
    if name in _UNLIKE_LATIN.split():
        return f"$\\{name.title()}$"
    return {"eta": "H", "rho": "P", "chi": "X"}.get(name, name[0].upper())


class Grid(NamedTuple):
    """A table of plain text."""

    title: str
    header: list[str]
    rows: list[list[str]]

    def markdown(self) -> str:
        """Formats the table as Markdown, without its title."""

        def line(cells: list[str]) -> str:
            return f"| {' | '.join(map(as_markdown, cells))} |"

        rule = "|---" * len(self.header) + "|"
        return "\n".join([line(self.header), rule, *map(line, self.rows)])

    def latex(self) -> str:
        """Needs the `booktabs` package."""

        def line(cells: list[str]) -> str:
            return " & ".join(map(as_latex, cells)) + r" \\"

        return "\n".join(
            [
                r"\begin{table}",
                rf"\caption{{{as_latex(self.title)}}}",
                rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
                r"\toprule",
                line(self.header),
                r"\midrule",
                *map(line, self.rows),
                r"\bottomrule",
                r"\end{tabular}",
                r"\end{table}",
            ]
        )
