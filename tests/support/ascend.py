"""A stand-in Ascend host. Nothing that passes here says anything about real hardware."""

import platform
import re
import subprocess
from pathlib import Path

from support.project import wheel

# Unquoted, unset variables and the trailing colon are as in the real script.
SET_ENV = """\
here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
export ASCEND_HOME_PATH=$here ASCEND_OPP_PATH=$here/opp
export LD_LIBRARY_PATH=$here/lib64:$LD_LIBRARY_PATH
export PYTHONPATH=$here/python/site-packages:$PYTHONPATH
echo "$NEVER_SET"
"""
TORCH_VERSION = "0.0.7"


class StandInHost:
    def __init__(self, root, chips=2, cann="9.0.0"):
        self.root = root
        self.state = root / "state"
        self.state.mkdir(parents=True)
        self.cann = self.install_cann("usr/local/Ascend/cann", cann)
        self.write("usr/local/Ascend/driver/version.info", "Version=25.2.0\n")
        self.smi = self.write("usr/local/bin/npu-smi", f'#!/bin/sh\n[ "$2" = -m ] || cat "{self.state}/table"\n')
        self.smi.chmod(0o755)
        self.set_chips(range(chips))

    @property
    def variables(self):
        return {"NPUMATRIX_SYSROOT": str(self.root), "STAND_IN_STATE": str(self.state)}

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def install_cann(self, folder, version):
        for path in ("python/site-packages/tbe.py", "opp/.keep", "runtime/.keep", "compiler/.keep"):
            self.write(f"{folder}/{path}", "")
        info = f"package_name=toolkit\nversion={version}\ninnerversion=V100\ncompatible_version=[1]\n"
        self.write(f"{folder}/{platform.machine()}-linux/ascend_toolkit_install.info", info)
        return self.write(f"{folder}/set_env.sh", SET_ENV).parent

    def set_chips(self, cards, health=None, busy=()):
        rows = ["| NPU Name | Health | Power(W) Temp(C) |", "| Chip | Bus-Id | AICore(%) HBM-Usage(MB) |"]
        for card in cards:
            rows += [
                f"| {card} 910B3 | {(health or {}).get(card, 'OK')} | 90 40 |",
                "| 0 | 0000:C1:00.0 | 0 3300 / 65536 |",
            ]
        rows += ["| NPU Chip | Process id | Process name |", *(f"| {card} 0 | 4242 | python |" for card in busy)]
        self.write("state/draft", "\n".join(rows) + "\n").replace(self.state / "table")

    def link_libraries_for(self, site_packages):
        """Libraries that let the real torch_npu wheel import, and that compute nothing."""
        libraries = [path for path in (site_packages / "torch_npu").rglob("*.so*") if path.is_file()]
        provided = {path.name for path in site_packages.rglob("*.so*")}

        def tool(*command):
            return subprocess.run([*command, *libraries], capture_output=True, text=True).stdout

        system = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True).stdout
        needed = set(re.findall(r"NEEDED.*\[(.+)\]", tool("readelf", "-d"))) | {"libopapi.so"}
        symbols = set(re.findall(r" U ((?:acl|Hccl|_ZN2ge|_ZNK2ge)\w+)$", tool("nm", "-D"), re.MULTILINE))
        texts = {"aclGetRecentErrMsg", "aclrtGetSocName"}
        code = "".join(f"int {symbol}() {{ return 1; }}\n" for symbol in symbols - texts)
        code += "".join(f'const char *{symbol}() {{ return "Ascend910B3"; }}\n' for symbol in texts)
        (self.cann / "lib64").mkdir(exist_ok=True)
        for name in (name for name in needed - provided if name not in system):
            command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", self.cann / "lib64" / name]
            subprocess.run(command, input=code if name == "libascendcl.so" else "", text=True, check=True)


def stand_in_torch(folder):
    """Wheels of a toy torch and torch_npu, whose chips can be told to fail."""
    source = Path(__file__).with_name("toy_torch.py").read_text()
    wheel(folder, "torch", TORCH_VERSION, {"torch/__init__.py": source})
    of_torch_npu = {
        "torch_npu/__init__.py": "import os, tbe\nfrom . import _C, npu\nmode = os.environ.get('MODE')\nflag = False\n",
        "torch_npu/_C.py": "def _npu_init(): pass\ndef _npu_setDevice(index): pass\n",
        "torch_npu/npu.py": "import torch\ndef current_device(): return len(torch.ones(0, 'npu').data)\n",
        "torch_npu/copies.py": "import os, torch_npu\nflag, imported_by = torch_npu.flag, os.getpid()\n",
        "torch_npu/resets.py": "import torch_npu\ntorch_npu.flag = 'reset'\n",
        "torch_npu/computes.py": "import torch\ntorch.ones(1, 'npu')\n",
    }
    wheel(folder, "torch_npu", TORCH_VERSION, of_torch_npu, [f"torch=={TORCH_VERSION}+cpu"])
    return folder
