"""The test process's side of `triage`.

plugin.py       runs a failing test again, with and without the device, and searches for the operator at fault
detour.py       has the CPU compute the operators of tensors that stay on the device
edited_tree.py  shows a process the tree with a few other files, as it would be without a patch
"""
