from types import SimpleNamespace

from npumatrix.envs import torch_npu_wheel
from npumatrix.envs.facts import EnvironmentFacts


class Site(dict):
    read = dict.get
    write = dict.__setitem__


def test_torchvision_loads_whatever_cuda_transfer_to_npu_claims(monkeypatch, tmp_path):
    monkeypatch.setattr(torch_npu_wheel, "_sha256", lambda *_: "")
    source = b"t_major, tv_major = 11, 12\nif t_major != tv_major:\n    raise RuntimeError\nloaded = True\n"
    site = Site({"torchvision/extension.py": source})
    torch_npu_wheel.finish(
        EnvironmentFacts(packages=("torch-npu==2.7.1",)), SimpleNamespace(repairs=()), site, None, tmp_path
    )
    module = {}
    exec(site["torchvision/extension.py"], module)
    assert module["loaded"]
