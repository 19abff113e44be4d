import gc

import pytest

from npumatrix.store.memory import gc_paused


def test_the_collector_resumes_only_after_the_outermost_pause():
    with gc_paused():
        with gc_paused():
            assert not gc.isenabled()
        assert not gc.isenabled()
    assert gc.isenabled()


def test_the_collector_resumes_after_an_error():
    with pytest.raises(OSError, match="full"), gc_paused():
        raise OSError("the disk is full")
    assert gc.isenabled()
