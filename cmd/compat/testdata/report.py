"""Runs the package `tests` beside it, and writes each outcome as JSON.

Usage: report.py FILE [OPTION OF THE SUITE...]
"""
import json
import os
import sys
import unittest

destination = sys.argv.pop(1)
sys.path.append(os.path.join(sys.path[0], "tests"))

import args_parser
import tests


class Result(unittest.TextTestResult):
    passed = []

    def addSuccess(self, test):
        super().addSuccess(test)
        self.passed.append((test, ""))


args_parser.parser.parse_args()
result = unittest.TextTestRunner(resultclass=Result, verbosity=2).run(unittest.defaultTestLoader.loadTestsFromModule(tests))
outcomes = {"passed": result.passed, "skipped": result.skipped, "failed": result.failures + result.errors}
with open(destination, "w") as file:
    json.dump([{"test": test.id(), "result": name, "detail": detail} for name, each in outcomes.items() for test, detail in each], file)
