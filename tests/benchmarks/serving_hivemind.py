"""hivemind's side: with no arguments a server, which prints its address, and else its clients.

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
from tests.benchmarks.serving_load import MAX_BATCH, WIDTH, Expert, samples_per_second

NAME = "expert.0"


def serve():
    dht, expert = hivemind.DHT(start=True, **LOCAL), Expert()
    backend = ModuleBackend(
        NAME,
        expert,
        optimizer=torch.optim.Adam(expert.parameters(), fused=True),
        args_schema=(BatchTensorDescriptor(WIDTH),),
        outputs_schema=BatchTensorDescriptor(WIDTH),
        max_batch_size=MAX_BATCH,
    )
    handlers = report.processors()
    server = Server(dht, {NAME: backend}, num_connection_handlers=handlers, start=True)
    print(dht.get_visible_maddrs()[0], flush=True)
    sys.stdin.read()
    server.shutdown()


def call(address, cases):
    torch.set_num_threads(1)
    dht = hivemind.DHT([address], start=True, client_mode=True, **LOCAL)
    (expert,) = get_experts(dht, [NAME])
    rates = [samples_per_second([expert] * clients, *rest) for clients, *rest in json.loads(cases)]
    print(json.dumps(rates), flush=True)
    dht.shutdown()


if __name__ == "__main__":
    call(*sys.argv[1:]) if sys.argv[1:] else serve()
