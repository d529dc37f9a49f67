"""A rig's network: this machine and each host hang on a router that leads nowhere else.

The router is a network namespace of the rig's own. The services listen in it and the cloud's
firewalls live in it. On this machine, hosts reach only what is bound to the rig's own address.
"""

import ctypes
import itertools
import os
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.rig.cache import sh
from tests.rig.janitor import Slot

CLONE_NEWNET = 0x40000000
# (protocol, "80" or "8000-8002" or None for all ports, source or destination as an IPv4 block)
Rule = tuple[str, str | None, str]


class Network:
    def __init__(self, slot: Slot):
        self.router = slot.name
        self._prefix = f"198.18.{slot.number}"  # From the block that is reserved for test networks.
        self.machine, self.gateway = f"{self._prefix}.1", f"{self._prefix}.2"
        self._numbers = itertools.count(10)
        self._firewalls, self._cuts, self._lock = {}, {}, threading.Lock()
        outside = f"""netns add {self.router}
            link add {self.router} type veth peer name machine netns {self.router}
            address add {self.machine}/32 dev {self.router}
            link set {self.router} up
            route add {self._prefix}.0/24 via {self.gateway} dev {self.router} onlink"""
        inside = f"""link set lo up
            address add {self.gateway}/32 dev lo
            link set machine up
            route add {self.machine}/32 dev machine"""
        shield = f"""table inet {self.router} {{
            chain input {{
                type filter hook input priority 0;
                iifname "{self.router}" socket wildcard 1 reject
            }}
        }}"""
        sh("nft", "-f", "-", input=shield + "\n")
        sh("ip", "-batch", "-", input=outside + "\n")
        sh("ip", "-n", self.router, "-batch", "-", input=inside + "\n")
        self._in_router(lambda: Path("/proc/sys/net/ipv4/ip_forward").write_text("1"))
        self._apply()

    def _in_router(self, action):
        def enter():
            with Path("/run/netns", self.router).open() as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            return action()

        with ThreadPoolExecutor(1) as pool:  # Only this short-lived thread changes namespace.
            return pool.submit(enter).result()

    def bind(self, port: int, kind=socket.SOCK_STREAM) -> socket.socket:
        """A socket at the gateway's address."""
        bound = self._in_router(lambda: socket.socket(socket.AF_INET, kind))
        bound.bind((self.gateway, port))
        return bound

    def new_address(self) -> str:
        return f"{self._prefix}.{next(self._numbers)}"

    @staticmethod
    def link_of(address: str) -> str:
        return f"host{address.rsplit('.', 1)[1]}"

    def set_firewall(self, address: str, rules: tuple[list[Rule], list[Rule]] | None) -> None:
        """Admit only these (inbound, outbound) connections, and their replies. None admits all."""
        with self._lock:
            if self._firewalls.get(address) != rules:
                self._firewalls[address] = rules
                self._apply()

    def set_cut(self, address: str, how: str | None) -> None:
        """`how` is "drop", "reset", or None to mend the link."""
        with self._lock:
            self._cuts[address] = how
            self._apply()

    def meter_ssh(self, address: str, *, stall_after: int | None = None) -> None:
        """Count anew the bytes that go to a host's sshd, and drop those past `stall_after`."""
        link = self.link_of(address)
        stall = f"quota over {stall_after} bytes drop" if stall_after else ""
        table = f"""table inet {link}
            delete table inet {link}
            table inet {link} {{
                chain forward {{
                    type filter hook forward priority 1;
                    oifname "{link}" tcp dport 22 counter {stall}
                }}
            }}"""
        self._nft("-f", "-", input=table + "\n")

    def ssh_bytes(self, address: str) -> int:
        listed = self._nft("list", "table", "inet", self.link_of(address))
        return int(re.search(r"counter packets \d+ bytes (\d+)", listed)[1])

    def _apply(self):
        lines = []
        for address, how in self._cuts.items():
            for way in ("iifname", "oifname") if how else ():
                match = f'{way} "{self.link_of(address)}"'
                if how == "reset":
                    lines.append(f"{match} meta l4proto tcp reject with tcp reset")
                lines.append(f"{match} drop")
        lines.append("ct state established,related accept")
        chains = []
        for address, rules in self._firewalls.items():
            link = self.link_of(address)
            ways = (("oifname", "saddr"), ("iifname", "daddr"))
            for (way, peer), allowed in zip(ways, rules or (), strict=False):
                body = "".join(
                    f"ip {peer} {block} ip protocol {protocol} "
                    + (f"th dport {ports} return\n" if ports else "return\n")
                    for protocol, ports, block in allowed
                )
                chains.append(f"chain {link}_{peer} {{\n{body}drop\n}}")
                lines.append(f'{way} "{link}" jump {link}_{peer}')
        for hook in ("input", "forward"):
            head = f"chain {hook} {{ type filter hook {hook} priority 0;"
            chains.append("\n".join([head, *lines, "}"]))
        ruleset = "\n".join(
            ["table inet rig", "delete table inet rig", "table inet rig {", *chains, "}\n"]
        )
        self._nft("-f", "-", input=ruleset)

    def _nft(self, *arguments, **options):
        return sh("nsenter", f"--net=/run/netns/{self.router}", "nft", *arguments, **options)
