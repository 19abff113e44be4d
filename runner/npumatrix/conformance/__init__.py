"""The built-in conformance suite: pytest files that run torch's APIs on the NPU and on the CPU, and compare.

This folder is copied out and run in the tested environment, so it imports torch and pytest but never npumatrix.

`apis` makes cases: an API, a dtype, and samples to call it with. `inputs` chooses those samples, and derives harder
ones. `judging` runs them on both devices and gives a verdict, which `reporting` makes a pytest outcome.
"""
