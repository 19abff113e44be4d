"""Watches which APIs a test uses, and what computed when it did. docs/proof.md says what can and cannot be seen.

observer                    the plug-in's interface, with `facts` as its result
names, targets, index       from an API's name to its functions, and back from a running function
watch                       turns the next two on and off
tracker, attributes         the hooks: for calls, and for attributes being read
calls, places, operators    where one call worked, with `source` and `callers` for what no hook is shown
judge, subjects, record     which API each sighting counts for, and what has been learnt so far
fallbacks, usage, entries   what needs no hook: CPU fallbacks, use of the device, and generated tests
"""
