"""What is said when a command may not be about what its user meant."""

from npumatrix.messages import Template

UNKNOWN_NAME = Template("unknown-name", '{where}: no {kind} "{name}".{hint}', terms=("kind",))
DID_YOU_MEAN = Template("did-you-mean", ' Did you mean "{name}"?')
CHOOSE_FROM = Template("choose-from", " Choose from: {names}.")

REVERSED_ORDER = Template("reversed-order", "the runs are in reverse order: {old} started after {new}")
REVERSED_FIXES = Template(
    "reversed-fixes", "the runs are in reverse order, which hides a regression. Name the older run first: {new}"
)
CHANGE = Template("change", "{name} has changed {files} since {since}")
EDITS_USED = Template("edits-used", "this run has edits of the editable copy that no patch holds yet: {files}")
EDITS_NOT_USED = Template(
    "edits-not-used", "this run lacks your edits in the editable copy. Run `npumatrix patches export` for: {files}"
)
CHANGES_UNTESTED = Template(
    "changes-untested", "no test was chosen for these changed files, as none was found to use them: {files}"
)
CHANGES_NOT_INSTALLED = Template(
    "changes-not-installed",
    "tests use the installed packages, so these changed files have no effect unless the wheel has them too: {files}",
)
VARIABLES_WITHHELD = Template(
    "variables-withheld", "the tests did not inherit {names}. To pass a variable on, name it in the matrix's pass_env"
)
