"""Telling the supervisor where a task was when it crashed, hung or exited abruptly."""

from __future__ import annotations

import faulthandler
import os
from os import _exit as real_exit
from os import getpid
from typing import NoReturn

from . import tree

_descriptor = 2


def report_to(descriptor: int) -> None:
    """Write every thread's stack to this descriptor on a fatal signal, on `os._exit`, and when the supervisor asks."""
    global _descriptor
    _descriptor = descriptor
    reclaim()
    faulthandler.register(tree.DUMP_STACKS, descriptor)
    task = getpid()

    def exit_with_stacks(status: int) -> NoReturn:
        if getpid() == task:
            faulthandler.dump_traceback(descriptor)
        real_exit(status)

    os._exit = exit_with_stacks


def reclaim() -> None:
    """Take fatal signals back from pytest, which points them at standard error when it starts and when it ends."""
    faulthandler.enable(_descriptor)
