#!/usr/bin/env python3
"""Tries the mutants that cargo-mutants lists for the limiters' arithmetic or the cache's lists.

cargo-mutants would build once for each. Here they are all built at once into a copy of the crate,
as other bodies of their functions, behind a switch that is read at run time. A mutant then meets
the tests that reach its function, quickest first, until one fails or hangs.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from suite import ROOT, argument_parser, in_parallel, selected

COPY = ROOT / "target/mutants"
SUBJECTS = {
    "arithmetic": (["src/limit/algorithm/*"], ["limit", "clock"]),
    "lists": (["src/cache/recency/list.rs", "src/cache/recency/ticks.rs"], ["cache"]),
}
SWITCH = """
pub(crate) fn mutant(function: &str, reached: &std::sync::Once) -> usize {
    static MUTANT: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::env::var("MILLPOND_MUTANT").unwrap().parse().unwrap());
    reached.call_once(|| eprintln!("reached {function};"));
    *MUTANT
}
"""
OPENING = """ {{
static REACHED: std::sync::Once = std::sync::Once::new();
match crate::mutant("{}", &REACHED) {{"""


@dataclass(frozen=True)
class Mutant:
    number: int
    name: str
    file: str
    body: tuple[int, int]
    mutated_body: str

    @property
    def function(self) -> str:
        return f"{self.file}:{self.body[0]}"

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Test:
    command: tuple[str, ...]
    seconds: float = 600
    output: str = ""

    def run(self, mutant: int) -> "Test | None":
        """This test with its time and its output, if it passes."""
        variables, start = {"MILLPOND_MUTANT": str(mutant), "RUST_BACKTRACE": "0"}, time.monotonic()
        try:
            process = subprocess.run(
                self.command,
                check=True,
                env=os.environ | variables,
                capture_output=True,
                timeout=2 + 5 * self.seconds,
            )
        except subprocess.SubprocessError:
            return None
        return Test(self.command, time.monotonic() - start, process.stderr.decode(errors="replace"))


def offsets(source: str, span: dict[str, dict[str, int]]) -> tuple[int, int]:
    lines = source.splitlines(keepends=True)
    start, end = (
        sum(map(len, lines[: at["line"] - 1])) + at["column"] - 1
        for at in (span["start"], span["end"])
    )
    return start, end


def mutant_of(number: int, listed: dict[str, Any]) -> Mutant:
    source = (ROOT / listed["file"]).read_text()
    start, end = offsets(source, listed["function"]["span"])
    start = source.index("{\n", source.index("fn ", start))
    before, after = offsets(source, listed["span"])
    body = source[start:before] + listed["replacement"] + source[after:end]
    return Mutant(number, listed["name"], listed["file"], (start, end), body)


def list_mutants(files: list[str]) -> list[Mutant]:
    """Constants and functions that return `impl Trait` cannot be switched, and are left out."""
    command = ["cargo", "mutants", "-p=millpond", "--list", "--json", "--exclude=tests.rs"]
    listing = subprocess.check_output([*command, *(f"--file={it}" for it in files)], cwd=ROOT)
    numbered = [(n, it) for n, it in enumerate(json.loads(listing), 1) if it["function"]]
    return [mutant_of(n, it) for n, it in numbered if "impl " not in it["function"]["return_type"]]


def write_copy(mutants: list[Mutant]) -> dict[tuple[str, int], Mutant]:
    """Returns the mutant that each line of the copy belongs to."""
    shutil.rmtree(COPY / "crate", ignore_errors=True)
    shutil.copytree(ROOT, COPY / "crate", ignore=shutil.ignore_patterns("target", ".git"))
    owners: dict[tuple[str, int], Mutant] = {}
    ordered = sorted(mutants, key=lambda it: (it.file, it.body))
    for file, in_file in groupby(ordered, lambda it: it.file):
        source, text, copied = (ROOT / file).read_text(), "", 0
        for (start, end), group in groupby(in_file, lambda it: it.body):
            in_function = list(group)
            text += source[copied:start] + OPENING.format(in_function[0].function)
            for mutant in in_function:
                first = text.count("\n") + 2
                text += f"\n{mutant.number} => return {mutant.mutated_body},"
                owners |= {(file, line): mutant for line in range(first, text.count("\n") + 2)}
            text, copied = f"{text}\n_ => {source[start:end]} }} }}", end
        text = (text + source[copied:]).replace("#[inline(always)]", "")
        (COPY / "crate" / file).write_text(text)
    library = COPY / "crate/src/lib.rs"
    library.write_text(f"#![allow(warnings)]\n{library.read_text()}{SWITCH}")
    return owners


def build(mutants: list[Mutant], targets: list[str]) -> tuple[list[Mutant], list[str]]:
    """Returns the mutants that compile, and the programs that test them."""
    command = ["cargo", "test", "-p=millpond", "--features=serde,tokio", "--no-run", "--lib"]
    command += [f"--test={target}" for target in targets]
    command += [f"--target-dir={COPY}", "--message-format=json", "--config=profile.dev.debug=0"]
    while True:
        owners = write_copy(mutants)
        process = subprocess.run(command, check=False, cwd=COPY / "crate", stdout=subprocess.PIPE)
        messages = [json.loads(line) for line in process.stdout.splitlines()]
        if process.returncode == 0:
            return mutants, [it["executable"] for it in messages if it.get("executable")]
        errors = [it["message"] for it in messages if it["reason"] == "compiler-message"]
        spans = [span for error in errors if error["level"] == "error" for span in error["spans"]]
        unviable = {owners.get((span["file_name"], span["line_start"])) for span in spans}
        if unviable <= {None}:
            sys.exit("".join(error["rendered"] for error in errors))
        mutants = [mutant for mutant in mutants if mutant not in unviable]


def tests_in(program: str) -> list[Test]:
    listing = subprocess.check_output([program, "--list"], text=True)
    names = re.findall(r"^(\S+): test$", listing, re.MULTILINE)
    return [Test((program, "--exact", name, "--nocapture")) for name in names]


def main() -> int:
    parser = argument_parser(__doc__, "mutants")
    parser.add_argument("--subject", choices=SUBJECTS, default="arithmetic")
    arguments = parser.parse_args()
    files, targets = SUBJECTS[arguments.subject]
    mutants, programs = build(selected(list_mutants(files), arguments.filters), targets)
    listed = [test for program in programs for test in tests_in(program)]
    runs = list(in_parallel(lambda test: test.run(0), listed, arguments.jobs))
    if failed := [test.command[2] for test, run in zip(listed, runs) if not run]:
        sys.exit(f"these fail with no mutant: {', '.join(failed)}")
    tests = sorted(filter(None, runs), key=lambda test: test.seconds)

    def is_caught(mutant: Mutant) -> bool:
        reaching = (test for test in tests if f"reached {mutant.function};" in test.output)
        return not all(test.run(mutant.number) for test in reaching)

    survivors = 0
    for mutant, caught in zip(mutants, in_parallel(is_caught, mutants, arguments.jobs)):
        survivors += not caught
        print("caught  " if caught else "SURVIVED", mutant, flush=True)
    print(f"{len(mutants)} mutants compile, and {survivors} of them survived")
    return int(survivors > 0)


if __name__ == "__main__":
    sys.exit(main())
