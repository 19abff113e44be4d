"""torch.Generator.clone_state."""

import pytest
import torch

APIS = ["torch.Generator.clone_state"]


@pytest.fixture
def generator(device):
    return torch.Generator(device).manual_seed(7)


def draw(generator):
    return torch.rand(8, generator=generator, device=generator.device).tolist()


def test_clone_state_keeps_the_device_and_the_place_in_the_sequence(generator):
    first = draw(generator)
    clone = generator.clone_state()
    assert (clone.device, clone.initial_seed()) == (generator.device, 7)
    assert draw(clone) == draw(generator) != first


def test_clone_state_is_independent_of_the_original(generator):
    clone = generator.clone_state()
    expected = draw(generator)
    generator.manual_seed(8)
    assert draw(clone) == expected


def test_clone_state_takes_no_argument(generator):
    with pytest.raises(TypeError):
        generator.clone_state(1)
