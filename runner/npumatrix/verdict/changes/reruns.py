"""Whether a run of `--rerun-failed` showed the failures to be gone."""

from npumatrix.messages import parts
from npumatrix.messages import results as messages
from npumatrix.store.events import Notice
from npumatrix.store.run import Run


def not_shown_to_pass(rerun: Run, earlier: Run) -> list[Notice]:
    """Return a problem for each column in which a test that failed in the earlier run was now skipped, or is gone."""
    now = {(result.env, result.suite, result.id): result for result in rerun.tests}
    asked, asked_before = rerun.header.selection, earlier.header.selection
    left_tests_out = (asked.keyword, asked.apis, asked.targets) != (
        asked_before.keyword,
        asked_before.apis,
        asked_before.targets,
    )
    unproven: dict[str, list[str]] = {}
    for before in earlier.troubled:
        if before.outcome == "not-run" or (before.env, before.suite, before.file) not in rerun.files:
            continue
        # A file that skips itself takes its tests with it.
        after = now.get((before.env, before.suite, before.id)) or now.get((before.env, before.suite, before.file))
        is_gone = after is None and before.failed and not left_tests_out
        is_skipped = after is not None and after.outcome in ("skipped", "xfailed")
        if is_gone or (is_skipped and (before.failed or before.id == before.file)):
            unproven.setdefault(before.env, []).append(before.id)

    notices = []
    for env, tests in unproven.items():
        message = messages.NOT_SHOWN_TO_PASS(tests=parts.TESTS.of(len(tests)), example=tests[0])
        notices.append(Notice.of(message, env, problem=True))
    return notices
