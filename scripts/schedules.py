#!/usr/bin/env python3
"""Runs three to five threads in seeded random schedules, under AddressSanitizer.

A failure names its seed. MILLPOND_SEED=N runs only that seed, and MILLPOND_SOAK=N runs N times as
many seeds as usual.
"""

import sys

from suite import SCHEDULES, Suite, argument_parser

arguments = argument_parser(__doc__, "tests").parse_args()
sys.exit(not Suite(SCHEDULES).run_and_report(arguments.filters, arguments.jobs))
