#!/usr/bin/env python3
"""Weakens each atomic ordering and fence in turn, and fails if no loom model notices.

A weakening takes one part from one access: `acquire`, `release`, `SeqCst` (its place in the total
order), `failure` (the acquire of a CAS that fails), or a whole `fence`. Where no model can notice,
a comment above the access names the parts and says why they stay:

    // Unmodelled (acquire, failure): keeps the clock's reading behind this load.

In a module's comment it stands for the whole file. A reason for `SeqCst` covers the other parts,
as Rust has no `SeqCst` without them. Those are not tried again unless --all is given.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from suite import LOOM, ROOT, Result, Suite, argument_parser, in_parallel, selected

ACCESS = re.compile(
    r"(?:(?<=\.)(?:load|store|swap|fetch_\w+|compare_exchange\w*)"
    r"|(?<!fn )\bfence(?:_after_update)?)\("
)
ORDERING = re.compile(r"\b(?:Relaxed|Acquire|Release|AcqRel|SeqCst)\b")
MARKER = re.compile(r"//.* Unmodelled \(([\w, ]+)\):")
# The shim's own fence counts at each of its callers.
SKIPPED = "src/sync/mod.rs"

WITHOUT = {
    "Relaxed": {},
    "Acquire": {"acquire": "Relaxed"},
    "Release": {"release": "Relaxed"},
    "AcqRel": {"acquire": "Release", "release": "Acquire"},
    "SeqCst": {"SeqCst": "AcqRel", "acquire": "Release", "release": "Acquire"},
}
ONE_WAY = {
    "load": {"SeqCst": "Acquire", "acquire": "Relaxed"},
    "store": {"SeqCst": "Release", "release": "Relaxed"},
}


@dataclass(frozen=True)
class Weakening:
    site: str
    method: str
    part: str
    orderings: str
    has_reason: bool

    def __str__(self) -> str:
        return f"{self.site} {self.method} without {self.part}"


def own_arguments(source: str, start: int) -> str:
    """The arguments that begin at `start`, less what is nested within them."""
    depth, text = 0, ""
    for character in source[start:]:
        depth += (character in "([{") - (character in ")]}")
        if depth < 0:
            break
        text += character if depth == 0 else ""
    return text


def weaker(method: str, orderings: list[str]) -> dict[str, str]:
    """For each part of an access, the two orderings that are left without it."""
    if method.startswith("fence"):
        return {"fence": "Relaxed Relaxed"}
    success, failure = [*orderings, "Relaxed", "Relaxed"][:2]
    options = ONE_WAY[method] if success == "SeqCst" and method in ONE_WAY else WITHOUT[success]
    parts = {part: f"{left} {failure}" for part, left in options.items()}
    return parts | ({} if failure == "Relaxed" else {"failure": f"{success} Relaxed"})


def parts_with_reasons(before: str) -> list[str]:
    """What the module's comment names, and those since the last statement in `before`."""
    in_module = [line for line in before.split("\n") if line.startswith("//!")]
    parts = [part for names in MARKER.findall("\n".join(in_module)) for part in names.split(", ")]
    for line in reversed(before.split("\n")[:-1]):
        if not line.lstrip().startswith("//") and line.rstrip().endswith((";", "}")):
            break
        if marker := MARKER.search(line):
            parts += marker[1].split(", ")
    return parts


def weakenings() -> Iterator[Weakening]:
    for path in sorted(ROOT.glob("src/**/*.rs")):
        file, source = path.relative_to(ROOT).as_posix(), path.read_text()
        for access in ACCESS.finditer("" if file == SKIPPED else source):
            before, method = source[: access.start()], access[0][:-1]
            *lines, line = before.split("\n")
            if "//" in line:
                continue
            site = f"{file}:{len(lines) + 1}:{len(line) + 1}"
            orderings = ORDERING.findall(own_arguments(source, access.end()))
            parts, reasons = weaker(method, orderings), parts_with_reasons(before)
            for part, left in parts.items():
                has_reason = part in reasons or ("SeqCst" in parts and "SeqCst" in reasons)
                yield Weakening(site, method, part, left, has_reason)


def main() -> int:
    parser = argument_parser(__doc__, "weakenings")
    parser.add_argument("--all", action="store_true", help="also try those that have a reason")
    arguments = parser.parse_args()
    chosen = selected(weakenings(), arguments.filters)
    suite = Suite(LOOM)

    def list_sites(model: str) -> Result:
        return suite.run(model, MILLPOND_LIST_SITES="1")

    runs = sorted(in_parallel(list_sites, suite.tests, arguments.jobs), key=lambda run: run.seconds)
    if failed := [run.test for run in runs if not run.passed]:
        sys.exit(f"these fail with nothing weakened: {', '.join(failed)}")

    def judge(weakening: Weakening) -> tuple[str, str]:
        if weakening.has_reason and not arguments.all:
            return "explained", ""
        setting = f"{weakening.site} {weakening.orderings}"
        models = [run.test for run in runs if f"reached {weakening.site}\n" in run.output]
        for model in models:
            if not suite.run(model, MILLPOND_WEAKEN=setting).passed:
                return "caught", f"by {model}"
        return "explained" if weakening.has_reason else "SURVIVED", f"after {len(models)} models"

    counts = {"caught": 0, "explained": 0, "SURVIVED": 0}
    for weakening, (verdict, detail) in zip(chosen, in_parallel(judge, chosen, arguments.jobs)):
        counts[verdict] += 1
        print(f"{verdict:9} {weakening} {detail}", flush=True)
    summary = ", ".join(f"{count} {verdict.lower()}" for verdict, count in counts.items())
    print(f"{len(chosen)} weakenings at {len({one.site for one in chosen})} sites: {summary}")
    return int(counts["SURVIVED"] > 0)


if __name__ == "__main__":
    sys.exit(main())
