"""Prints the seconds that hivemind's load_state_from_peers takes for so many bytes.

It is a program of its own, since hivemind forks. Both peers stay on loopback, with no relays, port
mapping or public bootstrap peers.
"""

import sys
import time

import hivemind
import torch

TENSOR_ELEMENTS = 4 << 20
LOCAL = {
    "host_maddrs": ["/ip4/127.0.0.1/tcp/0"],
    "auto_nat": False,
    "nat_port_map": False,
    "use_relay": False,
}


def start_averager(dht, tensors, shares):
    return hivemind.DecentralizedAverager(
        tensors, dht, start=True, prefix="bench", allow_state_sharing=shares
    )


def time_load(loader, elements):
    start = time.perf_counter()
    _, tensors = loader.load_state_from_peers()
    assert sum(each.numel() for each in tensors) == elements
    return time.perf_counter() - start


def main(size):
    first = hivemind.DHT(start=True, **LOCAL)
    second = hivemind.DHT(first.get_visible_maddrs(), start=True, **LOCAL)
    state = [each.clone() for each in torch.ones(size // 4).split(TENSOR_ELEMENTS)]
    donor = start_averager(first, state, shares=True)
    loader = start_averager(second, [torch.zeros(1)], shares=False)
    while not second.get("bench.all_averagers", latest=True):
        time.sleep(0.1)
    print(time_load(loader, size // 4))
    for each in loader, donor, second, first:
        each.shutdown()


if __name__ == "__main__":
    main(int(sys.argv[1]))
