"""Plain text as LaTeX and as Markdown, so that whatever a user wrote stays text."""

import re
import unicodedata

from crimecheck.reporting.privacy import shareable

_LONGEST_CODE = 300  # characters of one code span

_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # After the end of a table's row, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
    "–": "--",
    "…": r"\dots{}",
    **{
        sign: f"${command}$"
        for sign, command in {
            "−": "-",
            "±": r"\pm",
            "×": r"\times",
            "→": r"\rightarrow",
            "≤": r"\le",
            "≥": r"\ge",
            "≈": r"\approx",
            "∞": r"\infty",
            "√": r"\surd",
            "‖": r"\|",
            "µ": r"\mu",
            **{chr(ord("₀") + digit): f"_{digit}" for digit in range(10)},
        }.items()
    },
}
# The capitals that do not look like Latin ones. LaTeX has a command for these alone.
_GREEK_CAPITALS = "ΓΔΘΛΞΠΣΥΦΨΩ"
# A hyphen that opens a number, and not one inside a name or an exponent.
_MINUS = re.compile(r"(?<![^\s(])-(?=\d)")
# A word that Markdown leaves alone: letters and numbers, with punctuation only around them.
_PLAIN_WORD = re.compile(r"""[("]?(?:[^\W_]|[-+%±–−→×=,'/]|\.(?=\d))*[)",.;:?]*""")


def printable(text: str) -> str:
    """On one line, with no control character."""
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


def as_latex(text: str) -> str:
    r"""For pdfLaTeX with no package. A script other than Latin and Greek needs LuaLaTeX.

    >>> print(as_latex("k_1: -2% ± 1"))
    k\_1: $-$2\% $\pm$ 1
    """
    return "".join(map(_latex_of, _MINUS.sub("−", printable(shareable(text)))))


def _latex_of(letter: str) -> str:
    """One character. Unicode names a Greek letter as LaTeX does, but for its "lamda"."""
    if letter in _GREEK_CAPITALS or ("α" <= letter <= "ω" and letter not in "ςο"):
        name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{name.capitalize() if letter.isupper() else name}$"
    return _LATEX.get(letter, letter)


def as_code(text: str) -> str:
    """A code span, since outside one GitHub makes links of addresses, @names and #numbers."""
    text = shareable(text)
    text = printable(text if len(text) <= _LONGEST_CODE else text[:_LONGEST_CODE] + "…")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if text.strip() else ""


def as_markdown(text: str) -> str:
    """Prose, in which each word that could be taken for markup is a code span."""
    words = printable(shareable(text)).split()
    return " ".join(word if _PLAIN_WORD.fullmatch(word) else _as_code_word(word) for word in words)


def _as_code_word(word: str) -> str:
    core = word.rstrip(",.;:") or word  # the sentence's own punctuation stays outside
    return (as_code(core) if "`" in core else f"`{core}`") + word[len(core) :]


def markdown_table(headings: list[str], rows: list[list[str]]) -> str:
    """From cells that are Markdown already."""
    # A bar ends a cell even inside a code span, unless it is escaped.
    lines = [
        [re.sub(r"\\(?=\|)", r"\\ ", cell).replace("|", r"\|") for cell in row]
        for row in [headings, ["---"] * len(headings), *rows]
    ]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)
