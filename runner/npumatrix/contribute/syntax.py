"""Has moved to `npumatrix.subjects.syntax`."""

from npumatrix.subjects.syntax import MODULE_LEVEL, definitions, dotted_name, imported_names, owners, parse, touched

__all__ = ["MODULE_LEVEL", "definitions", "dotted_name", "imported_names", "owners", "parse", "touched"]
