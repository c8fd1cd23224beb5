#!/usr/bin/env python3
"""Times import, backup and restore on three local nodes, and checks what comes out.

    tests/measure/transfer.py target/release/roundel 1000000 10000000

For each count it fills a memcached with that many 100 B items, imports them into one cluster, backs
that up, restores the file into another, and compares the last cluster with what was first written.
Ten million items need about 8 GB of memory and 6 GB of disk.
"""

import os
import random
import socket
import subprocess
import sys
import tempfile
import time
import zlib
from contextlib import ExitStack, contextmanager
from pathlib import Path

CHUNK = 10_000


def free_addresses(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{probe.getsockname()[1]}" for probe in probes]


@contextmanager
def running(command):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    try:
        yield
    finally:
        process.kill()
        process.wait()


def connect(address):
    host, port = address.split(":")
    give_up = time.monotonic() + 10
    while True:
        try:
            return socket.create_connection((host, int(port)))
        except ConnectionRefusedError:
            if time.monotonic() > give_up:
                raise
            time.sleep(0.02)


@contextmanager
def cluster(roundel, parent):
    """Three durable nodes with default settings. Gives the flags that reach them."""
    with tempfile.TemporaryDirectory(dir=parent) as folder, ExitStack() as nodes:
        secret = Path(folder, "secret")
        secret.touch(0o600)
        secret.write_text(os.urandom(32).hex())
        addresses = free_addresses(6)
        for number, (client, peer) in enumerate(zip(addresses[3:], addresses[:3])):
            serve = [roundel, "serve", "--listen", client, "--peer-listen", peer, "--admin-listen", peer]
            serve += ["--data-dir", f"{folder}/{number}", "--secret-file", secret, "--memory", "4GiB"]
            serve += ["--log-level", "error"] + (["--join", addresses[0]] if number else [])
            nodes.enter_context(running(serve))
        flags = ["--node", addresses[0], "--secret-file", secret]
        subprocess.run([roundel, "cluster", "wait", "--nodes", "3", *flags], check=True, capture_output=True)
        yield flags


def fill(address, count):
    """Writes the items, and returns the checksum that their lines in `scan --values` must have."""
    checksum = 0
    with connect(address) as memcached:
        for first in range(0, count, CHUNK):
            size = min(CHUNK, count - first)
            values = random.randbytes(50 * size).hex().encode()
            items = [(first + n, values[100 * n : 100 * n + 100]) for n in range(size)]
            memcached.sendall(b"".join([b"set key:%016d 0 0 100 noreply\r\n%b\r\n" % item for item in items]))
            checksum += sum([zlib.crc32(b"key:%016d\t%b\n" % item) for item in items])
        memcached.sendall(b"mn\r\n")
        assert memcached.recv(100) == b"MN\r\n"
    return checksum


def measure(count, command):
    began = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - began
    assert status == 0, f"{command[1]} failed"
    print(
        f"{command[1]:8}{count:>12,} items {count / seconds:>12,.0f}/s {seconds:6.1f} s"
        f" {usage.ru_maxrss / 1024:5.0f} MiB at most {usage.ru_utime + usage.ru_stime:6.1f} s of its own CPU",
        flush=True,
    )


def transfer(roundel, count, folder):
    file, (source,) = Path(folder, "backup"), free_addresses(1)
    with cluster(roundel, folder) as flags:
        with running(["memcached", "-u", "nobody", "-l", "127.0.0.1", "-p", source.split(":")[1], "-m", "8192"]):
            expected = fill(source, count)
            measure(count, [roundel, "import", f"memcached://{source}", *flags])
        measure(count, [roundel, "backup", file, *flags])
    with cluster(roundel, folder) as flags:
        measure(count, [roundel, "restore", file, *flags])
        with subprocess.Popen([roundel, "scan", "--values", *flags], stdout=subprocess.PIPE, bufsize=1 << 20) as scan:
            found = sum(map(zlib.crc32, scan.stdout))
    assert found == expected, "the restored cluster differs from the memcached"
    print(f"equal; the backup is {file.stat().st_size / 1e6:,.0f} MB", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    for argument in sys.argv[2:]:
        with tempfile.TemporaryDirectory(prefix="roundel-transfer-") as scratch:
            transfer(sys.argv[1], int(argument), scratch)
