#!/usr/bin/env python3
"""Runs the tests that freeze a thread at each step, and counts the steps."""

import sys

from suite import FREEZE, Suite, argument_parser

parser = argument_parser(__doc__, "tests")
parser.add_argument("--show", action="store_true", help="print what the tests print")
arguments = parser.parse_args()
sys.exit(not Suite(FREEZE).run_and_report(arguments.filters, arguments.jobs, arguments.show))
