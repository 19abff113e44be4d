"""A whole run, from top to bottom. Start reading here."""

from contextlib import closing

from npumatrix.api.reading import RunReport, conclude
from npumatrix.base.cache import Cache
from npumatrix.execute.hosts import Host
from npumatrix.execute.steps import RunObserver, RunOptions, RunSteps
from npumatrix.plan.scope import Scope


def run_matrix(scope: Scope, host: Host, cache: Cache, options: RunOptions, observer: RunObserver) -> RunReport:
    """Run the chosen part of a matrix on a host. A run that is stopped still gets its reports."""
    steps = RunSteps(scope, host, cache, options, observer)

    # Facts: whatever happens is written to the journal at once, and so survives a crash.
    with steps.journal() as run:
        with steps.until_stopped(), closing(steps.plan()) as waves:
            for jobs in waves:
                steps.build_environments(jobs)
                steps.run_tests(jobs)
        steps.finish()

        # Findings: whose fault each failure is, and since when. They are stored beside the journal.
        if run.troubled:
            from npumatrix.triaging.session import triage_after_run  # not before the tests, as it is slow to import

            triage_after_run(run, scope, host, cache, options, steps.seconds_left)

    # Judgements: link each test to its APIs, judge the cells, and write the reports.
    return conclude(run, options.waived.waivers if options.waived else ())
