"""What `port` says of a change."""

from npumatrix.messages import Template

NO_CHECKOUT = Template(
    "port-no-checkout", "port works in a clone of a git source of the matrix, such as torch_npu. Run it from one."
)
NOTHING_TO_PORT = Template(
    "port-nothing", "nothing has changed in {folder} since it left its version's branch, so there is nothing to port."
)
UNRESOLVED = Template("port-unresolved", "a conflict is still open in {paths}. Resolve it first.")
UNKNOWN_VERSION = Template(
    "port-unknown-version",
    "your patches are for one version of PyTorch, but no environment has the version of your checkout. "
    "Add one to the matrix.",
)
UNTRACKED = Template("port-untracked", "These untracked files are not carried, unless you `git add` them: {paths}")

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

RUNNING_BEFORE = Template("port-running-before", "Running the touched tests without the change.")
RUNNING_AFTER = Template("port-running-after", "Running them with the change.")
DOCS_NOT_CHECKED = Template("port-docs-not-checked", "The support docs were not checked: {cause}")
