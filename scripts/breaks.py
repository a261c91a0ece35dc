#!/usr/bin/env python3
"""Breaks the code in each way that breaks/*.toml lists, and checks that its tests then fail.

A break's `text` is one expression of its `file`. With `replacement` in its place, each of its
loom `models` and random `schedules` must fail. The expression is found though it was reformatted,
moved to another file, or had up to half of its names changed; the replacement then gets the new
names. --update writes such changes back to the lists.

Fails if a test survives its break, or if no break names a test. All the breaks are built at
once into a copy of the crate, each behind a switch that is read at run time.
"""

import json
import re
import shutil
import sys
import tomllib
from argparse import Namespace
from dataclasses import dataclass, field, replace
from pathlib import Path

from locate import Site, Source
from suite import LOOM, ROOT, SCHEDULES, Result, Suite, argument_parser, in_parallel, selected

# In a shared target folder, cargo would take the copy's binary for the crate's own.
KINDS = {
    "models": replace(LOOM, target=ROOT / "target/broken"),
    "schedules": replace(SCHEDULES, target=ROOT / "target/broken-schedules"),
}
SWITCH = """
pub(crate) fn is_broken(name: &str) -> bool {
    static BREAK: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| std::env::var("MILLPOND_BREAK").unwrap_or_default());
    *BREAK == name
}
"""
# These test the harness, and none of the crate.
EXEMPT = ("explorer::", "scheduler::")
FIELDS = ("file", "text", "replacement")


@dataclass(frozen=True)
class Break:
    name: str
    file: str
    text: str
    replacement: str
    listed_in: Path
    models: list[str] = field(default_factory=list)
    schedules: list[str] = field(default_factory=list)

    def insertions(self, site: Site) -> list[tuple[int, int, str]]:
        """What to put where. The middle number keeps nested breaks in order."""
        replacement = site.renamed(self.replacement)
        opening = f'(if crate::is_broken("{self.name}") {{ {replacement} }} else {{ '
        return [(site.start, site.start - site.end, opening), (site.end, 0, " })")]

    def update(self, site: Site) -> None:
        listing = self.listed_in.read_text()
        start = listing.index(f"[{self.name}]")
        before, entry = listing[:start], listing[start:]
        code = (self.text, self.replacement)
        for key, old, new in zip(FIELDS, (self.file, *code), (site.file, *map(site.renamed, code))):
            if old != new:
                value = f"'''\n{new}'''" if "\n" in new else json.dumps(new, ensure_ascii=False)
                pattern = rf"^{key} = (?:'''(?s:.*?)'''|.*)"
                line = f"{key} = {value}".replace("\\", "\\\\")
                entry = re.sub(pattern, line, entry, count=1, flags=re.MULTILINE)
        self.listed_in.write_text(before + entry)


def read_breaks() -> list[Break]:
    return [
        Break(name, **fields, listed_in=path)
        for path in sorted(ROOT.glob("scripts/breaks/*.toml"))
        for name, fields in tomllib.loads(path.read_text()).items()
    ]


def located(breaks: list[Break]) -> list[tuple[Break, Site]]:
    paths = ROOT.glob("src/**/*.rs")
    source = Source({path.relative_to(ROOT).as_posix(): path.read_text() for path in paths})
    pairs, errors = [], []
    for one in breaks:
        try:
            site = source.locate(one.text, one.file)
        except LookupError as error:
            errors.append(f"{one.name}: {error}")
            continue
        if site.renames or site.file != one.file:
            print(f"{one.name}: now {site.renamed(one.text)!r} in {site.file}")
        pairs.append((one, site))
    if errors:
        sys.exit("\n".join(errors))
    return pairs


def copy_with(breaks: list[tuple[Break, Site]], copy: Path) -> Path:
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns("target", ".git"))
    insertions: dict[str, list[tuple[int, int, str]]] = {}
    for one, site in breaks:
        insertions.setdefault(site.file, []).extend(one.insertions(site))
    for file, places in insertions.items():
        source = (ROOT / file).read_text()
        for position, _, text in sorted(places, reverse=True):
            source = source[:position] + text + source[position:]
        (copy / file).write_text(source)
    library = copy / "src/lib.rs"
    library.write_text(f"#![allow(warnings)]\n{library.read_text()}{SWITCH}")
    return copy


def try_breaks(kind: str, breaks: list[Break], arguments: Namespace) -> list[str]:
    """Runs the tests that the breaks name in this list, and says what went wrong."""
    trials = [(one.name, test) for one in breaks for test in getattr(one, kind)]
    named = {test for _, test in trials}
    if arguments.filters:
        trials = [one for one in trials if any(part in str(one) for part in arguments.filters)]
    if not trials:
        return []
    chosen = located([one for one in breaks if one.name in dict(trials)])
    suite = Suite(KINDS[kind], copy_with(chosen, KINDS[kind].target / "crate"))
    tests = {test for test in suite.tests if not test.startswith(EXEMPT)}
    faults = [f"there is no test {test}" for test in sorted({t for _, t in trials} - tests)]
    if not arguments.filters:
        faults += [f"no break covers {test}" for test in sorted(tests - named)]
    trials = [(name, test) for name, test in trials if test in tests]
    unbroken = [test for _, test in trials] if arguments.filters else []
    if arguments.models and not suite.run_and_report(unbroken, arguments.jobs):
        return [*faults, f"some {kind} fail with nothing broken"]

    def run(trial: tuple[str, str]) -> tuple[str, Result]:
        return trial[0], suite.run(trial[1], MILLPOND_BREAK=trial[0])

    for name, result in in_parallel(run, trials, arguments.jobs):
        if result.passed:
            faults.append(f"{result.test} survives {name}")
        else:
            print(f"{name}: {result.test}\n    {result.failure[:160]}", flush=True)
    print(f"{len(chosen)} breaks, {len(trials)} runs of {kind}, {len(faults)} faults")
    return faults


def main() -> int:
    parser = argument_parser(__doc__, "breaks or tests")
    parser.add_argument("--update", action="store_true", help="only bring the lists up to date")
    parser.add_argument("--models", action="store_true", help="first run the tests unbroken")
    parser.add_argument("--only", choices=KINDS, help="run only this kind of test")
    arguments, breaks = parser.parse_args(), read_breaks()
    if arguments.update:
        for one, site in located(breaks):
            one.update(site)
        return 0
    kinds = [arguments.only] if arguments.only else list(KINDS)
    # This exits if the filters match nothing, which would otherwise pass.
    pairs = [(one.name, test) for one in breaks for name in kinds for test in getattr(one, name)]
    selected(pairs, arguments.filters)
    faults = [fault for name in kinds for fault in try_breaks(name, breaks, arguments)]
    print(*faults, sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
