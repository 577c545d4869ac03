"""Hosts made of Linux network namespaces, which reach each other and nothing else."""

import os
import shutil
import subprocess
import sys

ISOLATED_VARIABLE = "BENCHMARK_IS_ISOLATED"
SUBNET_PREFIX = "10.78.0."


def isolate_process():
    """Execute this script again in private namespaces, unless it already runs in them.

    When it exits, the kernel removes every process, interface and mount that it created.
    """
    if os.environ.get(ISOLATED_VARIABLE):
        return
    if os.geteuid() or not all(map(shutil.which, ("unshare", "ip", "nft"))):
        sys.exit("Network namespaces need Linux, root, iproute2 and nftables.")
    os.environ[ISOLATED_VARIABLE] = "1"
    unshare = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"]
    # The shell stays as process 1, which reaps orphans. `ip netns` keeps its files in /run.
    script = 'mount -t tmpfs none /run && "$@"; exit $?'
    os.execvp("unshare", [*unshare, "sh", "-c", script, "sh", *sys.orig_argv])


class VirtualNetwork:
    """One namespace for each of `hosts`, on a bridge in the namespace of this process."""

    def __init__(self, hosts):
        isolate_process()
        self.addresses = {host: f"{SUBNET_PREFIX}{number}" for number, host in enumerate(hosts, 2)}
        _run_ip("link set lo up")
        _run_ip("link add name bridge0 address 02:00:00:00:00:01 up type bridge")
        _run_ip(f"address add {SUBNET_PREFIX}1/24 dev bridge0")
        for host, address in self.addresses.items():
            _run_ip(f"netns add {host}")
            _run_ip(f"link add name {host} up master bridge0 type veth peer eth0 netns {host}")
            _run_ip(f"-netns {host} address add {address}/24 dev eth0")
            _run_ip(f"-netns {host} link set eth0 up")
            _run_ip(f"-netns {host} link set lo up")

    def build_host_prefix(self, host):
        """Return the argv prefix that executes a command on `host`, with that host name."""
        rename = ["unshare", "--uts", "sh", "-c", f'hostname {host} && exec "$@"', "sh"]
        return ["ip", "netns", "exec", host, *rename]

    def partition_host(self, host, peers=None):
        """Silently drop the packets between `host` and `peers`, or for None every other host."""
        addresses = ", ".join(self.addresses[peer] for peer in peers or ()) or "0.0.0.0/0"
        self._run_nft(
            host,
            f"""table ip partition {{
                chain input {{
                    type filter hook input priority 0
                    iifname eth0 ip saddr {{ {addresses} }} drop
                }}
                chain output {{
                    type filter hook output priority 0
                    oifname eth0 ip daddr {{ {addresses} }} drop
                }}
            }}\n""",
        )

    def reconnect_host(self, host):
        self._run_nft(host, "delete table ip partition\n")

    def _run_nft(self, host, script):
        argv = ["ip", "netns", "exec", host, "nft", "--file", "-"]
        subprocess.run(argv, input=script, text=True, check=True)


def _run_ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)
