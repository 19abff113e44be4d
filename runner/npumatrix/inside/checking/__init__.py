"""The value check: would a passing test notice a wrong result of its API? docs/proof.md describes it.

plugin.py    asks the runner what to check once the file's tests have ended, and reports each finding
finding.py   decides a finding from a test's reruns
rerun.py     is one such rerun, in which
calls.py     follows the API's calls,
effects.py   works out which tensors are the results of each, and
tensors.py   spoils them.
"""
