"""Trace real commands in a network namespace that has an external address and a default route."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from ipaddress import ip_address
from pathlib import Path

import pytest

from lrtrain.engine.compiler.compile_cache import get_cache_directory

UNSHARE = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
NETWORK_SETUP = """
set -e
ip link set lo up
ip link add name veth0 type veth peer name veth1
ip address add 192.0.2.2/24 dev veth0
ip link set dev veth0 up
ip link set dev veth1 up
ip route add default via 192.0.2.1
"""
STRACE = "strace -f --seccomp-bpf -qq -o trace -e trace=bind,connect,sendto,sendmsg,sendmmsg"
SWEEPS_COMMAND = f"{shlex.quote(sys.executable)} -m sweeps"
UI_SCRIPT = f"""
{SWEEPS_COMMAND} run node --no-track
{SWEEPS_COMMAND} ui --no-browser >ui.log &
until grep -q http ui.log; do kill -0 $!; sleep 0.2; done
python -c "
from urllib.request import urlopen
for page in '', 'ajax-api/2.0/mlflow/experiments/search?max_results=9':
    urlopen('http://127.0.0.1:5000/' + page)
"
kill $!
wait
"""


@pytest.mark.parametrize(
    "script",
    [f"{SWEEPS_COMMAND} run font", f"{SWEEPS_COMMAND} run font --ray", UI_SCRIPT],
    ids=["default", "ray", "ui"],
)
def test_commands_bind_and_connect_only_to_loopback(script, tmp_path):
    if not all(map(shutil.which, ("unshare", "ip", "strace"))):
        pytest.skip("needs unshare, ip and strace")
    if subprocess.run([*UNSHARE, "bash", "-c", NETWORK_SETUP], capture_output=True).returncode:
        pytest.skip("cannot create a network namespace")
    home = tmp_path / "home"
    home.mkdir()
    env = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HOME": str(home),
        "LRTRAIN_CACHE_DIR": str(get_cache_directory().parent),
    }
    command = f"{NETWORK_SETUP}{STRACE} bash -ec {shlex.quote(script)}"
    subprocess.run([*UNSHARE, "bash", "-c", command], env=env, check=True, capture_output=True)

    trace = Path("trace").read_text()
    matches = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace)
    assert matches or "font" in script
    addresses = {ip_address(address.removeprefix("::ffff:")) for address in matches}
    assert [address for address in addresses if not address.is_loopback] == []
    assert "htons(53)" not in trace
    assert not list(home.iterdir())
