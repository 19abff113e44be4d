"""What became of a patch that did not apply exactly."""

from npumatrix.messages import Template

HUNK_LEFT_OUT = Template(
    "hunk-left-out",
    "the hunk at line {line} is left out, as `patch -p1` leaves it out: it follows neither another hunk nor ---/+++",
)
PATCHES_INEXACT = Template(
    "patches-inexact",
    "{count} applied only with fuzz or in part, and may not do what was meant. "
    "See `npumatrix patches check`, and refresh: {patches}",
)
