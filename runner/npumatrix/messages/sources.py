"""What is said about the user's own clones."""

from npumatrix.messages import Template

ANOTHER_USERS_CHECKOUT = Template(
    "another-users-checkout",
    "{folder} belongs to another user, so git refuses to read it. "
    "If you trust its owner, run: git config --global --add safe.directory {quoted}",
)
