"""Several hosts on one machine."""

import os
import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def two_hosts():
    """Two network namespaces on one cable. Yields each one's command prefix and address."""
    names = [f"fastvision-{os.getpid()}-{host}" for host in (0, 1)]
    commands = [f"netns add {name}" for name in names] + [
        f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}"
    ]
    for host, name in enumerate(names):
        commands += [
            f"-n {name} {step}"
            for step in (f"addr add 10.77.0.{host + 1}/24 dev wire", "link set wire up", "link set lo up")
        ]
    try:
        try:
            for command in commands:
                subprocess.run(["ip", *command.split()], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("needs root and iproute2, for network namespaces")
        yield [(["ip", "netns", "exec", name], f"10.77.0.{host + 1}") for host, name in enumerate(names)]
    finally:
        subprocess.run(f"ip netns del {names[0]}; ip netns del {names[1]}", shell=True, capture_output=True)
