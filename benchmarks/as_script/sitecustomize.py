"""Makes `python FILE` write each test's outcome to the file that OUTCOMES names, and changes nothing else."""

import os
import unittest

OUTCOMES = {
    "startTest": "crashed",
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSubTest": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "xfailed",
}


def record_calls_of(method: str, outcome: str, path: str) -> None:
    original = getattr(unittest.TextTestResult, method)

    def record(result: unittest.TestResult, test: unittest.TestCase, *details: object) -> None:
        if method != "addSubTest" or details[1] is not None:
            case = getattr(test, "test_case", test)  # a subtest stands for its test
            # A failure of setUpClass is reported for a stand-in, which has only a description.
            name = (
                f"{type(case).__name__}::{case._testMethodName}" if isinstance(case, unittest.TestCase) else case.id()
            )
            with open(path, "a", encoding="utf-8") as stream:
                stream.write(f"{outcome} {name}\n")
        original(result, test, *details)

    setattr(unittest.TextTestResult, method, record)


if outcomes_file := os.environ.pop("OUTCOMES", None):
    for method, outcome in OUTCOMES.items():
        record_calls_of(method, outcome, outcomes_file)
