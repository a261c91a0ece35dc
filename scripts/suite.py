"""Builds the loom models, freeze tests or random schedules, and runs each in its own process.

A model that fails can take its process down, so they cannot share one.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parent.parent
PROFILE = ["debug-assertions=true", "overflow-checks=true"]
SEED = re.compile(r"seed \d+\n")

Item = TypeVar("Item")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Kind:
    target: Path
    module: str
    cfgs: list[str]
    unit: str
    is_sanitized: bool = False


# The last cfg shrinks the epoch's bags, so that memory is freed within a model.
LOOM_CFGS = ["millpond_loom", "crossbeam_loom", "crossbeam_sanitize"]
LOOM = Kind(ROOT / "target/loom", "models", LOOM_CFGS, "executions")
FREEZE = Kind(ROOT / "target/freeze", "freeze", ["millpond_freeze"], "freeze points")
SCHEDULE_CFGS = ["millpond_freeze", "millpond_schedules", "millpond_asan", "crossbeam_sanitize"]
SCHEDULES = Kind(ROOT / "target/schedules", "freeze", SCHEDULE_CFGS, "schedules", is_sanitized=True)


@dataclass(frozen=True)
class Result:
    test: str
    passed: bool
    seconds: float
    output: str

    @property
    def failure(self) -> str:
        """The first panic's or sanitizer's message, after the seed if there is one."""
        seed = "".join(SEED.findall(self.output)).replace("\n", ": ")
        error = re.search(r"(?:panicked at|ERROR:) (.*\n.*)", self.output)
        return seed + (" ".join(error[1].split()) if error else "crashed")


class Suite:
    """The tests of one kind, for the crate in `folder`."""

    def __init__(self, kind: Kind, folder: Path = ROOT) -> None:
        self.kind = kind
        flags = " ".join(f"--cfg {name}" for name in kind.cfgs)
        command = ["cargo", "test", "-p", "millpond", "--release", "--lib", "--no-run"]
        # Schedules spend their time in switching threads, so optimising them would not pay.
        profile = [*PROFILE, f"opt-level={0 if kind.is_sanitized else 1}"]
        command += [f"--config=profile.release.package.millpond.{line}" for line in profile]
        variables = {"RUSTFLAGS": flags, "CARGO_TARGET_DIR": str(kind.target)}
        if kind.is_sanitized:
            # Naming the target keeps the sanitizer out of build scripts.
            host = subprocess.check_output(["rustc", "--print", "host-tuple"], text=True)
            command += ["--target", host.strip()]
            variables |= {"RUSTFLAGS": f"{flags} -Zsanitizer=address", "RUSTC_BOOTSTRAP": "1"}
        build = subprocess.run(
            [*command, "--message-format=json-render-diagnostics"],
            check=False,
            cwd=folder,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            text=True,
        )
        if build.returncode != 0:
            sys.exit("the tests do not build")
        messages = map(json.loads, build.stdout.splitlines())
        self.binary: str = next(m["executable"] for m in messages if m.get("executable"))
        listing = subprocess.check_output([self.binary, "--list"], text=True)
        self.tests: list[str] = re.findall(rf"^{kind.module}::(\S+): test$", listing, re.MULTILINE)
        if not self.tests:
            sys.exit("there are no tests")

    def run(self, test: str, **variables: str) -> Result:
        start = time.monotonic()
        process = subprocess.run(
            [self.binary, "--exact", f"{self.kind.module}::{test}", "--nocapture"],
            check=False,
            env=os.environ | {"RUST_BACKTRACE": "0"} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        # Of the seeds that a test has tried, only the last can have failed.
        output = re.sub(r"(?:seed \d+\n)+(seed \d+\n)", r"\1", process.stdout)
        return Result(test, process.returncode == 0, time.monotonic() - start, output)

    def run_and_report(self, filters: list[str], jobs: int, shows_output: bool = False) -> bool:
        tests, unit = selected(self.tests, filters), self.kind.unit
        total = failures = 0
        for result in in_parallel(self.run, tests, jobs):
            count = sum(map(int, re.findall(rf"(\d+) {unit}$", result.output, re.MULTILINE)))
            print(f"{count:>9,} {result.seconds:5.1f} s  {result.test}", flush=True)
            total += count
            if not result.passed:
                failures += 1
                print(f"FAILED\n{result.output}")
            elif shows_output:
                print(result.output)
        print(f"{len(tests)} tests, {total:,} {unit}, {failures} failed")
        return failures == 0


def argument_parser(description: str | None, things: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("filters", nargs="*", help=f"only the {things} that contain one of these")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="tests to run at once")
    return parser


def selected(items: Iterable[Item], filters: list[str]) -> list[Item]:
    chosen = [item for item in items if not filters or any(part in str(item) for part in filters)]
    if not chosen:
        sys.exit(f"nothing matches {filters}")
    return chosen


def in_parallel(
    work: Callable[[Item], Answer], items: Iterable[Item], jobs: int
) -> Iterator[Answer]:
    with ThreadPoolExecutor(jobs) as pool:
        yield from pool.map(work, items)
