"""Sharing chips between the jobs of one run, and between runs."""

import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import pytest

from npumatrix.base import stopping
from npumatrix.base.errors import ChipTakenError, SetupError, StoppedError, message_of
from npumatrix.base.locks import is_held
from npumatrix.base.tools import Once
from npumatrix.config.models import Chips
from npumatrix.devices.ascend.leases import lease_ports
from npumatrix.devices.ascend.pool import ChipPool
from npumatrix.devices.ascend.smi import Chip
from npumatrix.execute.tenancy import Tenancy
from support.project import wait_for


class FakeHost:
    def __init__(self, folder, count):
        self.lease_folder = folder
        self.chips = [Chip(n, 0, n, n, "910B3", "OK", 3000, ()) for n in range(count)]
        self.failures_left = 0

    def change(self, index, **fields):
        self.chips = [replace(chip, **fields) if chip.physical == index else chip for chip in self.chips]

    def read_chips(self):
        if self.failures_left:
            self.failures_left -= 1
            raise SetupError("npu-smi failed")
        return self.chips


def pool_of(host, **policy):
    return ChipPool(host, Chips(**{"wait": 60} | policy), say=lambda text: None)


def ids(chips):
    return [chip.physical for chip in chips]


def refusal(pool, *arguments, **options):
    with pytest.raises(SetupError) as caught, pool.lease(*arguments, **options):
        pass
    return message_of(caught.value)


class Job(threading.Thread):
    """Leases a chip in the background, and holds it until it is told to end."""

    def __init__(self, pool, share=1):
        super().__init__(daemon=True)
        self._lease = pool.lease(1, share)
        self._may_end = threading.Event()
        self.chips = None
        self.start()

    def run(self):
        with self._lease as self.chips:
            self._may_end.wait()

    def end(self):
        self._may_end.set()
        self.join()


@pytest.fixture
def one_chip(tmp_path):
    return FakeHost(tmp_path, 1)


def test_unhealthy_busy_and_avoided_chips_are_passed_over(tmp_path):
    host = FakeHost(tmp_path, 5)
    host.change(0, health="Warning")
    host.change(1, pids=(77,))
    host.change(2, hbm_used_mb=30000)
    with pool_of(host).lease(1, avoid=[3]) as chips:
        assert ids(chips) == [4]


def test_a_warning_chip_is_used_when_asked_for(one_chip):
    one_chip.change(0, health="Warning")
    with pool_of(one_chip, use_warning=True).lease(1) as chips:
        assert ids(chips) == [0]


def test_jobs_spread_over_the_chips_before_they_share_one(tmp_path):
    pool = pool_of(FakeHost(tmp_path, 2))
    with ExitStack() as leases:
        assert [ids(leases.enter_context(pool.lease(1, share=2))) for _ in range(4)] == [[0], [1], [0], [1]]


def test_a_job_that_wants_a_chip_to_itself_is_not_joined(tmp_path):
    pool = pool_of(FakeHost(tmp_path, 2))
    with pool.lease(1), pool.lease(1, share=3) as second, pool.lease(1, share=3) as third:
        assert ids(second) == ids(third) == [1]


def test_two_runs_never_share_a_chip(one_chip):
    with pool_of(one_chip).lease(1, share=2):
        message = refusal(pool_of(one_chip, wait=0.01), 1, share=2)
    assert (message.code, message.values["survey"]) == ("no-free-chip", "chip 0: leased")


def test_a_job_that_cannot_have_all_its_chips_holds_none(tmp_path):
    host = FakeHost(tmp_path, 2)
    host.change(1, pids=(77,))
    assert refusal(pool_of(host, wait=0.01), 2).code == "no-free-chip"
    assert not is_held(tmp_path / "chip-0")


def test_nobody_waits_for_a_retired_chip(one_chip):
    pool = pool_of(one_chip)
    pool.retire(one_chip.chips[0], "it is broken")
    assert refusal(pool, 1).text == "this job needs 1 working chip, and the host has too few: chip 0: it is broken."


def test_a_failed_reading_makes_a_job_wait_and_not_fail(one_chip):
    one_chip.change(0, pids=(77,))
    pool = pool_of(one_chip)
    one_chip.change(0, pids=())
    one_chip.failures_left = 2
    with pool.lease(1) as chips:
        assert (ids(chips), one_chip.failures_left) == ([0], 0)


def test_readings_that_go_on_failing_are_named_at_the_deadline(one_chip):
    one_chip.change(0, pids=(77,))
    pool = pool_of(one_chip, wait=0.3)
    one_chip.failures_left = 1000
    assert refusal(pool, 1).values["survey"] == "npu-smi failed"


def test_a_shared_chip_is_not_refilled_while_another_run_has_none(one_chip, tmp_path):
    nightly, contributor = pool_of(one_chip), pool_of(one_chip)
    running = Job(nightly, share=2)
    wait_for(lambda: running.chips)
    guest = Job(contributor)
    wait_for(lambda: is_held(tmp_path / "starving"))
    queued = Job(nightly, share=2)
    running.end()
    wait_for(lambda: guest.chips or queued.chips)
    assert (ids(guest.chips), queued.chips) == ([0], None)
    guest.end()
    queued.end()
    assert ids(queued.chips) == [0]


def test_stopping_ends_the_wait(one_chip):
    stop = threading.Event()
    stop.set()
    with stopping.using(stop), pytest.raises(StoppedError), pool_of(one_chip).lease(1):
        pass


def test_each_job_has_its_own_block_of_ports(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUMATRIX_LEASES", str(tmp_path))
    with lease_ports() as first, lease_ports() as second:
        assert (first, second) == (20032, 20096)
    with lease_ports() as again:
        assert again == first


def test_choices_are_spread_over_the_chips_within_reach_and_lease_nothing(tmp_path):
    host = FakeHost(tmp_path, 4)
    host.change(0, pids=(77,))
    pool = pool_of(host)
    with pool_of(host).lease(1), ExitStack() as choices:
        chosen = [choices.enter_context(pool.choose()) for _ in range(5)]
        assert [chip and chip.physical for chip in chosen] == [2, 3, 2, 3, None]
        assert not is_held(tmp_path / "chip-2")


def test_a_job_waits_for_its_chosen_chip_while_no_other_is_idle(one_chip):
    pool = pool_of(one_chip)
    first = Job(pool)
    wait_for(lambda: first.chips)
    threading.Timer(0.3, first.end).start()
    with pool.choose() as chip, pool.lease_chosen(chip, 1, (), patience=0) as chips:
        assert ids(chips) == [0]


@pytest.mark.parametrize("mishap", ["retired", "used by others", "leased by another run"])
def test_a_job_gives_up_a_chosen_chip_that_it_would_wait_long_for(tmp_path, monkeypatch, mishap):
    monkeypatch.setattr("npumatrix.devices.ascend.pool._TRUST_READING", 0)
    host = FakeHost(tmp_path, 2 if mishap == "leased by another run" else 1)
    pool = pool_of(host)
    with pool.choose() as chip, ExitStack() as others:
        if mishap == "retired":
            pool.retire(chip, "it died")
        elif mishap == "used by others":
            host.change(0, pids=(77,))
        else:
            others.enter_context(pool_of(host).lease(1))
        with pytest.raises(ChipTakenError), pool.lease_chosen(chip, 1, (), patience=0):
            pass


def test_work_that_other_jobs_wait_for_never_waits_for_a_chip_itself(one_chip):
    pool, once, done = pool_of(one_chip), Once(), []
    with pool.choose() as chip:
        late = Tenancy(partial(pool.lease_chosen, chip, 1, ()))
        with pool.lease(1):
            waiting = threading.Thread(target=lambda: done.append(late.once(once, "probe", lambda: "late")))
            waiting.start()
            wait_for(lambda: pool._waiting_jobs)
            assert Tenancy().once(once, "probe", lambda: "holder") == "holder"
        waiting.join()
    assert (done, late.is_held, is_held(one_chip.lease_folder / "chip-0")) == (["holder"], False, False)
