"""Why tests failed: failures grouped by what there is to fix."""
