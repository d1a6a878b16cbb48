"""hivemind's side: given cases, a server that prints its address; given that too, its clients.

Both are programs of their own, since hivemind forks, and both stay on loopback.
"""

import json
import sys

import hivemind
import torch
from hivemind.moe import ModuleBackend, Server
from hivemind.moe.server import get_experts
from hivemind.utils.tensor_descr import BatchTensorDescriptor

from tests.benchmarks import report
from tests.benchmarks.peers_hivemind import LOCAL
from tests.benchmarks.serving_load import MAX_BATCH, WIDTH, Case, Expert, samples_per_second


def backend_for(least_batch):
    expert = Expert()
    return ModuleBackend(
        f"expert.{least_batch}",
        expert,
        optimizer=torch.optim.Adam(expert.parameters(), fused=True),
        args_schema=(BatchTensorDescriptor(WIDTH),),
        outputs_schema=BatchTensorDescriptor(WIDTH),
        min_batch_size=least_batch,
        max_batch_size=MAX_BATCH,
    )


def serve(cases):
    dht = hivemind.DHT(start=True, **LOCAL)
    backends = {each.name: each for each in map(backend_for, {case.least_batch for case in cases})}
    server = Server(dht, backends, num_connection_handlers=report.processors(), start=True)
    print(dht.get_visible_maddrs()[0], flush=True)
    sys.stdin.read()
    server.shutdown()


def call(cases, address):
    torch.set_num_threads(1)
    dht = hivemind.DHT([address], start=True, client_mode=True, **LOCAL)
    experts = get_experts(dht, [f"expert.{case.least_batch}" for case in cases])
    print(json.dumps(list(map(samples_per_second, experts, cases))), flush=True)
    dht.shutdown()


if __name__ == "__main__":
    given = [Case(*each) for each in json.loads(sys.argv[1])]
    call(given, *sys.argv[2:]) if sys.argv[2:] else serve(given)
