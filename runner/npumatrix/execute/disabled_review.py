"""After `run --disabled-only`: which entries of the disabled lists can be deleted."""

import json
from collections import defaultdict
from collections.abc import Sequence

from npumatrix.messages import testing
from npumatrix.plan.jobs import Job
from npumatrix.store.events import Event, Log, Notice
from npumatrix.store.run import Run


def review(run: Run, jobs: Sequence[Job]) -> list[Event | Log]:
    """Return, for each environment, a file that lists those entries, and notices that point to it."""
    lists = {(job.unit.env, job.unit.suite): job.setting.disabled for job in jobs}
    collected = {(state.unit.env, state.unit.file) for state in run.files.values() if state.collections}
    keys_by_env: dict[str, set[str]] = defaultdict(set)
    for (env, _), groups in lists.items():
        for group in groups:
            # Nothing is known about the node ids of a file that did not run, or could not be imported.
            is_known = not group.file or (env, group.file) in collected
            keys_by_env[env].update(group.entries() if is_known else ())
    lines: list[Event | Log] = []
    for env, keys in keys_by_env.items():
        lines += _review_environment(run, env, keys)
    return lines


def _review_environment(run: Run, env: str, keys: set[str]) -> list[Event | Log]:
    passes = _passes_by_entry(run, env)
    now_pass = sorted(key for key, passed in passes.items() if all(passed))
    name_no_test = sorted(keys - passes.keys())
    file = f"disabled/{env}.json"
    content = json.dumps({"now pass": now_pass, "name no test": name_no_test}, indent=1, ensure_ascii=False)
    (run.folder / file).unlink(missing_ok=True)  # a resumed run writes it anew
    lines: list[Event | Log] = [Log(file, content + "\n")]
    if now_pass:
        lines.append(Notice.of(testing.DISABLED_NOW_PASS(count=len(now_pass), file=file), env))
    if name_no_test:
        lines.append(Notice.of(testing.DISABLED_NAME_NO_TEST(count=len(name_no_test), file=file), env))
    return lines


def _passes_by_entry(run: Run, env: str) -> dict[str, list[bool]]:
    """Return, for each entry that names tests, whether each of them passed at its first attempt."""
    passes = defaultdict(list)
    for state in run.files.values():
        if state.unit.env != env:
            continue
        for collection in state.collections:
            for test, key in collection.disabled_entries.items():
                result = state.results.get(test)
                passes[key].append(result is not None and result.outcome == "passed" and not result.flaky)
    return passes
