"""torch.fx.Tracer.call_module."""

import pytest
import torch
from torch import fx, nn

APIS = ["torch.fx.Tracer.call_module"]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(2, 2))
        self.pair = nn.Bilinear(2, 2, 1)

    def forward(self, x):
        return self.pair(self.block(x), input2=x)


@pytest.fixture
def net(device):
    return Net().to(device)


@pytest.fixture
def tracer(net):
    tracer = fx.Tracer()
    tracer.trace(net)
    return tracer


def test_call_module_records_the_path_and_arguments(tracer, net):
    x = tracer.create_proxy("placeholder", "x", (), {})
    node = tracer.call_module(net.pair, net.pair.forward, (x,), {"input2": x}).node
    assert (node.op, node.target, node.args, node.kwargs) == ("call_module", "pair", (x.node,), {"input2": x.node})


def test_call_module_traces_through_containers(net, device):
    traced = fx.symbolic_trace(net)
    assert [node.target for node in traced.graph.nodes if node.op == "call_module"] == ["block.0", "pair"]
    x = torch.ones(3, 2, device=device)
    torch.testing.assert_close(traced(x), net(x))


def test_call_module_refuses_a_module_that_is_not_registered(tracer, device):
    stranger = nn.Linear(2, 2).to(device)
    with pytest.raises(NameError, match="not installed as a submodule"):
        tracer.call_module(stranger, stranger.forward, (), {})
