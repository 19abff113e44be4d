"""The reasons why some of a test's calls may have been missed. Each ends the sentence "It was not seen, as"."""

HOOK_IN_USE = "a profiler already held the hook"
HOOK_TAKEN = "a profiler took the hook away"
TRACER_IN_USE = "a debugger or coverage tool held the hook that shows attributes being read"
NO_SUBJECT = "it names no API, so only its first {calls} calls were watched"
INVISIBLE = "Python does not show calls of {api}"
INTERFACE_MISSING = "this torch lacks an interface that the observer needs"
FAULT = "the observer failed: {error}"
