"""Finds an expression in the source, though it may have been reformatted, moved or renamed.

python3 -m doctest scripts/locate.py
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

from orderings import ORDERING

TOKEN = re.compile(r"""//.*|"(?:\\[\s\S]|[^"\\])*"|'\\?"'|\w+|\S""")
NAME = re.compile(r"\b[A-Za-z_]\w*")
# No refactoring renames these.
FIXED = re.findall(
    r"\w+",
    "_ as break continue else false fn for if in let loop match move mut return self true unsafe "
    "while Err None Ok Some load store swap compare_exchange compare_exchange_weak fetch_add "
    "fetch_and fetch_max fetch_or fetch_sub",
)


@dataclass(frozen=True)
class Site:
    file: str
    start: int
    end: int
    renames: dict[str, str]

    def renamed(self, code: str) -> str:
        return NAME.sub(lambda name: self.renames.get(name[0], name[0]), code)


def tokens(code: str) -> list[re.Match[str]]:
    """Without comments, and without the trailing commas that the formatter adds and removes."""
    found = [token for token in TOKEN.finditer(code) if not token[0].startswith("//")]
    following = [token[0] for token in found[1:]] + [""]
    closers = (")", "]", "}")
    return [one for one, after in zip(found, following) if one[0] != "," or after not in closers]


def is_renamable(token: str) -> bool:
    return token not in FIXED and bool(NAME.fullmatch(token))


def renames_between(old: list[str], new: list[str]) -> dict[str, str] | None:
    """The renames that make `old` into `new`, if at most half of its names need one."""
    names: dict[str, str] = {}
    for before, after in zip(old, new):
        if ORDERING.fullmatch(before) and ORDERING.fullmatch(after):
            continue  # They are the business of orderings.py.
        if before != after and not (is_renamable(before) and is_renamable(after)):
            return None
        if NAME.fullmatch(before) and names.setdefault(before, after) != after:
            return None
    renames = {before: after for before, after in names.items() if before != after}
    is_one_to_one = len(set(names.values())) == len(names)
    return renames if is_one_to_one and 2 * len(renames) <= len(names) else None


class Source:
    def __init__(self, files: dict[str, str]) -> None:
        self.files = {file: tokens(text) for file, text in files.items()}

    def sites(self, expression: str, file: str) -> Iterator[Site]:
        wanted, found = [token[0] for token in tokens(expression)], self.files.get(file, [])
        words = [token[0] for token in found]
        for at in range(len(found) - len(wanted) + 1):
            renames = renames_between(wanted, words[at : at + len(wanted)])
            # After a dot or a path, it is only the end of another expression.
            is_tail = words[at - 1 : at] == ["."] or words[max(at - 2, 0) : at] == [":", ":"]
            if renames is not None and not (renames and is_tail):
                yield Site(file, found[at].start(), found[at + len(wanted) - 1].end(), renames)

    def locate(self, expression: str, file: str) -> Site:
        """The closest match: the fewest renames, then in `file`, then the most similar names.

        >>> source = Source({
        ...     "a.rs": "// n.taken.load(Acquire)\\nf(n.is_taken.load(SeqCst,), n.size.load(Acquire))",
        ...     "b.rs": "x.pop(1) + y.len() + y.len()",
        ... })
        >>> site = source.locate("n.taken.load(Acquire)", "a.rs")
        >>> site.renamed("!n.taken.load(Acquire)")
        '!n.is_taken.load(Acquire)'
        >>> source.locate("x.pop(1)", "gone.rs")
        Site(file='b.rs', start=0, end=8, renames={})
        >>> source.locate("y.len()", "b.rs")
        Traceback (most recent call last):
        LookupError: 'y.len()' matches in 2 places: b.rs
        >>> source.locate("x.pop(2)", "b.rs")
        Traceback (most recent call last):
        LookupError: nothing is like 'x.pop(2)'
        """

        def distance(site: Site) -> tuple[int, bool, float]:
            likeness = sum(SequenceMatcher(None, *pair).ratio() for pair in site.renames.items())
            return len(site.renames), site.file != file, -likeness

        sites = [site for site in self.sites(expression, file) if not site.renames]
        sites = sites or [site for other in self.files for site in self.sites(expression, other)]
        if not sites:
            raise LookupError(f"nothing is like {expression!r}")
        least = min(map(distance, sites))
        best = [site for site in sites if distance(site) == least]
        if len(best) > 1:
            files = ", ".join(sorted({site.file for site in best}))
            raise LookupError(f"{expression!r} matches in {len(best)} places: {files}")
        return best[0]
