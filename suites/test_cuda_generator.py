"""Written for CUDA only, as upstream's tests are. The patches in patches/ make it run on the accelerator at hand."""

import unittest

import torch


@unittest.skipUnless(torch.cuda.is_available(), "needs CUDA")
class TestCudaGenerator(unittest.TestCase):
    def test_clone_state(self):
        original = torch.Generator("cuda").manual_seed(1)
        clone = original.clone_state()
        draws = [torch.rand(4, generator=each, device=each.device).tolist() for each in (original, clone)]
        assert clone.device == original.device
        assert draws[0] == draws[1]
