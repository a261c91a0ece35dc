#!/usr/bin/env python3
"""Runs the loom models, and counts their executions."""

import sys

from suite import LOOM, Suite, argument_parser

arguments = argument_parser(__doc__, "models").parse_args()
sys.exit(not Suite(LOOM).run_and_report(arguments.filters, arguments.jobs))
