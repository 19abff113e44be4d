"""What became of the parts of a change that `port` did not carry."""

from npumatrix.messages import Template

# Why a part of a change is not needed in a version.
ALREADY_THERE = Template("port-already-there", "{path} already has the change")
NO_SUCH_FILE = Template("port-no-such-file", "there is no {path}")
NO_SUCH_TEST = Template("port-no-such-test", "{path} has no {names}")
SAME_EFFECT = Template("port-same-effect", "your patch makes the same of {path} as before")
SUBMODULE = Template("port-submodule", "{path} is a submodule, and each version has its own commit of it")

CANNOT_MERGE = Template("port-cannot-merge", "{path} differs there, and cannot be merged as text. Carry it by hand.")
BROKEN_PATCH = Template(
    "port-broken-patch", "{patch} does not apply at {commit}, so what it makes of its file is not known: {cause}"
)
