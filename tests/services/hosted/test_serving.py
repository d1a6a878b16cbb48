"""Served PyTorch modules, beside the same modules in this process."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

from tests.services import forks
from tests.services.hosted import served_zoo
from tests.services.hosted.conftest import SETTINGS
from tests.services.hosted.served_zoo import WIDTH
from tests.services.relay import Relay
from weighpoint import Conflict, Exhausted, Invalid, NotFound, Timeout, Unavailable, connect
from weighpoint.torch import RemoteModule

SGD = "optimizer={type: sgd, lr: 0.1}"
STRICT = "--batch-wait=1e6"


class Servers:
    def __init__(self, program):
        self.program, self.started = program, []
        self.service = None

    def start(self, name, *words, own_service=False):
        if not own_service:
            self.service = self.service or self.program.serve()[1]
            words = (f"services={self.service}", *words)
        output = self.program.folder / f"output{len(self.started)}"
        output.touch()
        task = f"model.task={served_zoo.__file__}:{name}"
        words = [*SETTINGS, task, "--serve", "--listen=127.0.0.1:0", *words]
        process = forks.start(forks.run_rank, self.program.folder, words, output)
        self.started.append(process)
        self.program.wait_until(lambda: "\n" in output.read_text() or not process.is_alive())
        return RemoteModule(output.read_text().split()[-1], timeout=120, reconnect=None)

    def stop(self):
        self.started[-1].terminate()
        self.started[-1].join()
        assert self.started[-1].exitcode == 0

    def assert_weights(self, module):
        with connect(self.service) as service:
            found = service.open("run/served0").pull()
            for name, parameter in module.named_parameters():
                assert_close(torch.tensor(found[name]), parameter.detach())


@pytest.fixture
def servers(weighpoint):
    made = Servers(weighpoint)
    yield made
    for process in made.started:
        process.kill()


def rows(count, seed=0, width=WIDTH):
    return torch.randn(count, width, generator=torch.Generator().manual_seed(seed)).requires_grad_()


def together(function, count):
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(function, range(count)))


@pytest.mark.parametrize(("name", "every"), [("plain", 1), ("normalized", 3)])
def test_a_model_with_a_remote_middle_trains_as_the_local_one(servers, name, every):
    schedule = "lr_schedule={type: constant, warmup_steps: 4}"
    words = "optimizer={type: adamw, lr: 0.01}", schedule, "clip_norm=0.2", f"step_every={every}"
    remote, middle = servers.start(name, *words), getattr(served_zoo, name)().module
    ends = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 1)
    copies = copy.deepcopy(ends)
    models = nn.Sequential(ends[0], middle, ends[1]), nn.Sequential(copies[0], remote, copies[1])
    outer = torch.optim.SGD(nn.ModuleList([*ends, *copies]).parameters(), lr=0.05)
    inner = torch.optim.AdamW(middle.parameters(), lr=0.01)
    rates = torch.optim.lr_scheduler.LambdaLR(inner, lambda step: min(1, step / 4))
    for turn in range(1, 19):
        inputs = rows(8, turn).detach()
        losses = [(model(inputs) - inputs[:, :1]).square().mean() for model in models]
        assert_close(*losses)
        sum(losses).backward()
        outer.step()
        outer.zero_grad()
        if turn % every == 0:
            nn.utils.clip_grad_norm_(middle.parameters(), 0.2)
            inner.step()
            inner.zero_grad()
            rates.step()
    assert remote.info().version == 18 // every
    servers.assert_weights(middle)
    assert_close(*(model.eval()(rows(5)) for model in models))  # with the running statistics


def test_64_clients_at_once_get_their_own_answers(servers):
    total = sum(1 + client % 3 for client in range(64))
    first = servers.start("plain", SGD, f"--min-batch={total}", STRICT)
    local = served_zoo.plain().module

    def run(module, client):
        inputs = rows(1 + client % 3, client)
        outputs = module(inputs * 1)
        outputs.backward(rows(len(inputs), -client) / 64)
        return outputs, inputs.grad

    found = together(lambda client: run(RemoteModule(first.address), client), 64)
    assert_close(found, [run(local, client) for client in range(64)])
    assert (first.info().batches, first.info().version) == (2, 1)
    torch.optim.SGD(local.parameters(), lr=0.1).step()
    servers.assert_weights(local)


def test_a_backward_of_the_last_batch_repeats_no_forward(servers, weighpoint):
    remote = servers.start("counting", "optimizer={type: sgd, lr: 0}", "--min-batch=2", STRICT)
    local = served_zoo.plain().module

    def in_one_batch(function, items):
        with ThreadPoolExecutor(1) as threads:
            first = threads.submit(function, items[0])
            weighpoint.wait_until(lambda: remote.info().queued == 1)
            second = function(items[1])
        return first.result(), second

    def forward(seed):
        inputs = rows(1, seed), rows(1, seed + 1)
        return list(zip(inputs, in_one_batch(remote, inputs), strict=True))

    def backward(calls):
        in_one_batch(lambda call: call[1][0].sum().backward(), calls)
        for inputs, _ in calls:
            assert_close(inputs.grad, torch.autograd.grad(local(inputs * 1).sum(), inputs)[0])

    def count_forwards():
        return remote(torch.full((2, WIDTH), 7.0))[1][0].item()  # which changes the buffer

    start = count_forwards()
    backward(forward(0)[::-1])
    assert count_forwards() == start + 2
    earlier, later = forward(2), forward(4)
    backward(earlier)
    backward(later)
    assert count_forwards() == start + 7


@pytest.mark.parametrize("stash", [True, False])
def test_backward_has_the_weights_of_its_forward_after_other_steps(servers, stash):
    remote = servers.start("plain", SGD, f"pipeline.stash={stash}".lower())
    local = served_zoo.plain().module
    flights = []
    for turn in range(3):  # each begins a flight that outlasts the later steps
        inputs = rows(4, turn)
        flights.append((inputs, remote(inputs), copy.deepcopy(local)))
        for module in remote, local:
            module(rows(4, 9) * 1).sum().backward()
        torch.optim.SGD(local.parameters(), lr=0.1).step()
        local.zero_grad()
    with connect(servers.service) as service:
        assert service.describe("run/served0").stash_count == 3 * stash
        for inputs, outputs, then in flights:
            used = then if stash else local
            wanted = torch.autograd.grad(used(inputs * 1).sum(), [inputs, *used.parameters()])
            outputs.sum().backward()
            assert_close(inputs.grad, wanted[0])
            for parameter, gradient in zip(local.parameters(), wanted[1:], strict=True):
                parameter.data -= 0.1 * gradient
        assert service.describe("run/served0").stash_count == 0
    servers.assert_weights(local)


def test_backward_has_the_random_numbers_of_its_forward_in_a_shared_batch(servers):
    remote = servers.start("dropping", "--min-batch=4", "--batch-wait=0.05")
    inputs = [rows(1, seed, 64) for seed in range(8)]
    outputs = together(lambda client: remote(inputs[client]), 8)
    outputs.append(remote(inputs[0].detach().clone().requires_grad_()))
    assert len({str(each == 0) for each in outputs}) == 9
    for client in reversed(range(8)):
        outputs[client].sum().backward()
        assert_close(inputs[client].grad, 2.0 * (outputs[client] != 0))


def test_a_bad_request_spoils_no_other_in_its_batch(servers):
    remote = servers.start("lookup", SGD, "--min-batch=4", STRICT)
    local = served_zoo.lookup().module
    ones = torch.ones(1, WIDTH)
    requests = [(1, ones), (5, ones), (2, -ones), (3, 4 * ones)]

    def ask(client):
        try:
            return remote(torch.tensor([requests[client][0]]), requests[client][1])
        except Invalid as failure:
            return str(failure)

    found = together(ask, 4)
    assert "IndexError" in found[1] and "'output0' has a NaN" in found[2]
    for client in 0, 3:
        assert_close(found[client][0], local(torch.tensor([client or 1]), requests[client][1])[0])
    assert {found[0][1].item(), found[3][1].item()} == {1, 2}  # the buffer has counted only those
    for arguments, cause in [
        ((torch.tensor([0]), ones / 0), "'input1' has an infinity"),
        ((torch.tensor([0]), ones[:, :2]), r"shape \[1, 6\], not \[1, 2\]"),
        ((torch.tensor([0.5]), ones), "must be of type torch.int64"),
        ((ones,), "2 tensors"),
        ((torch.tensor(0), ones[0]), r"shape \[rows\], not \[\]"),
    ]:
        with pytest.raises(Invalid, match=cause):
            remote(*arguments)


def test_huge_numbers_reach_neither_the_buffers_nor_the_moments(servers):
    remote = servers.start("normalized", "optimizer={type: adamw, lr: 0.1, weight_decay: 0}")
    local = served_zoo.normalized().module
    with pytest.raises(Invalid, match=r"buffer '1\.running_var'"):
        remote(1e25 * rows(4))
    for scale, cause in (1e30, "the gradient of the weight"), (torch.nan, "gradient of 'output0'"):
        with pytest.raises(Invalid, match=cause):
            (scale * remote(rows(4))).sum().backward()
        local(rows(4))
    for module in remote, local:
        module(rows(4, 1)).square().sum().backward()
    torch.optim.Adam(local.parameters(), lr=0.1).step()
    assert_close(remote.eval()(rows(3)), local.eval()(rows(3)), atol=1e-4, rtol=1e-4)


def test_a_gradient_with_a_nan_costs_other_calls_neither_their_step_nor_their_answer(servers):
    remote = servers.start("rooted", SGD, "step_every=2", "--min-batch=2", STRICT)
    local = served_zoo.rooted().module
    good = torch.tensor([1, 2])
    remote(good).sum().backward()
    with pytest.raises(Invalid, match="the gradient of the weight"):
        remote(torch.tensor([0, 1])).sum().backward()
    together(lambda number: remote(torch.tensor([number])).sum().backward(), 2)
    remote(good).sum().backward()
    (2 * local(good)).sum().backward()
    torch.optim.SGD(local.parameters(), lr=0.1).step()
    servers.assert_weights(local)


def test_an_unused_parameter_sits_the_step_out_and_evaluation_teaches_nothing(servers):
    remote = servers.start("lookup", "optimizer={type: sgd, lr: 0.1, weight_decay: 0.5}")
    local = served_zoo.lookup().module
    for module in remote, local:
        module(torch.tensor([1, 4]), torch.ones(2, WIDTH))[0].sum().backward()
    torch.optim.SGD(local.parameters(), lr=0.1, weight_decay=0.5).step()
    numbers, values = torch.tensor([0, 2]), rows(2).abs()
    outputs = [module.eval()(numbers, values)[0].sum() for module in (remote, local)]
    assert_close(*(torch.autograd.grad(each, values) for each in outputs))
    assert remote(numbers[:0], values[:0])[0].shape == (0, WIDTH)
    assert remote.info().version == 1
    servers.assert_weights(local)


def test_the_queue_is_bounded_and_a_cancelled_call_leaves_it(servers, weighpoint):
    remote = servers.start("plain", "--min-batch=3", "--max-batch=3", "--max-queue=2", STRICT)
    local = served_zoo.plain().module
    with pytest.raises(Exhausted, match="3 rows"):
        remote(rows(4))
    with pytest.raises(Timeout):
        RemoteModule(remote.address, timeout=1)(rows(2))
    weighpoint.wait_until(lambda: remote.info().queued == 0)
    assert_close(remote(rows(3)), local(rows(3) * 1))
    assert remote.info().batches == 1
    with ThreadPoolExecutor(2) as threads:
        waiting = [threads.submit(remote, rows(1)) for _ in range(2)]
        weighpoint.wait_until(lambda: remote.info().queued == 2)
        with pytest.raises(Exhausted, match="--max-queue"):
            remote(rows(1))
        servers.stop()
        assert all(isinstance(each.exception(), Unavailable) for each in waiting)


def test_forwards_are_kept_within_a_limit_and_for_as_long_as_their_graphs(servers):
    remote = servers.start("plain", "--max-kept=8K")
    for _ in range(20):
        remote(rows(100))
    kept = [remote(rows(100)), remote(rows(100))]
    with pytest.raises(Exhausted, match="--max-kept"):
        remote(rows(100))
    kept[0].sum().backward(retain_graph=True)
    with pytest.raises(Conflict, match="one backward"):
        kept[0].sum().backward()
    remote(rows(100))


def test_a_backward_whose_reply_is_lost_counts_once(servers, weighpoint):
    direct, local = servers.start("plain", SGD), served_zoo.plain().module
    inputs = rows(4)
    with Relay(direct.address) as relay:
        loss = RemoteModule(relay.address)(inputs).sum()
        relay.breaks_at_answer = True
        mender = threading.Thread(
            target=lambda: (weighpoint.wait_until(lambda: relay.is_down), relay.mend())
        )
        mender.start()
        loss.backward()
        mender.join()
    found, inputs.grad = inputs.grad, None
    local(inputs * 1).sum().backward()
    assert_close(found, inputs.grad)
    assert (direct.info().batches, direct.info().version) == (3, 1)
    torch.optim.SGD(local.parameters(), lr=0.1).step()
    servers.assert_weights(local)


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_restart_resumes_weights_moments_and_buffers(servers, ending):
    words = ["optimizer={type: sgd, lr: 0.1, momentum: 0.9}"]
    words += ["commit_every=1"] * (ending == "kill")
    local = served_zoo.normalized().module
    optimizer = torch.optim.SGD(local.parameters(), lr=0.1, momentum=0.9)
    for life in range(2):
        remote = servers.start("normalized", *words, own_service=ending == "stop")
        for turn in range(2):
            for module in remote, local:
                module(rows(4, 2 * life + turn)).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        servers.stop() if ending == "stop" else servers.started[-1].kill()
    frozen = servers.start("normalized", *words, "--frozen", own_service=ending == "stop")
    for _ in range(2):
        inputs = rows(3)
        outputs = frozen(inputs), local.eval()(inputs)
        assert_close(*outputs)
        assert_close(*(torch.autograd.grad(each.sum(), inputs) for each in outputs))
    assert (frozen.info().version, frozen.info().step_every) == (4, 0)
    if ending == "kill":
        servers.program.run(
            "export", "run/served0", "out.safetensors", "--service", servers.service
        )
        assert_close(
            load_file(servers.program.folder / "out.safetensors"), dict(local.state_dict())
        )


def test_bf16_stays_close(servers):
    remote, local = servers.start("plain", SGD, "precision=bf16"), served_zoo.plain().module
    for _ in range(2):
        inputs = rows(4), rows(4)
        outputs = remote(inputs[0]), local(inputs[1] * 1)
        sum(outputs).sum().backward()
        torch.optim.SGD(local.parameters(), lr=0.1).step()
        local.zero_grad()
        assert_close(
            (outputs[0], inputs[0].grad), (outputs[1], inputs[1].grad), atol=0.03, rtol=0.03
        )
        assert not torch.equal(*outputs)


def test_a_ticket_ends_with_its_lease(servers, weighpoint):
    remote = servers.start("plain", "--lease=0.05")
    loss = remote(rows(2)).sum()
    weighpoint.wait_until(lambda: remote.info().tickets == 0)
    with pytest.raises(NotFound, match="lease"):
        loss.backward()


def test_plain_values_change_once_a_forward_and_outlast_the_server(servers):
    local = served_zoo.annealing().module

    def compare(remote, seed):
        """The second forward comes before the first one's backward, which has to repeat it."""
        found = []
        for module in (local, remote):
            inputs = rows(2, seed), rows(3, seed + 1)
            outputs = [module(each) for each in inputs]
            for each in outputs:
                each.square().sum().backward()
            found.append((outputs, [each.grad for each in inputs]))
        assert_close(*found)

    words = "annealing", "optimizer={type: sgd, lr: 0}"
    compare(remote := servers.start(*words), 0)
    with pytest.raises(Invalid, match="seven"):
        remote(torch.full((1, WIDTH), 7.0))
    with pytest.raises(Invalid, match=r"carries 'cached\.seen'"):
        remote(torch.full((1, WIDTH), 1e9) * local.weight.detach()[0].sign())
    compare(remote, 2)
    servers.stop()
    compare(servers.start(*words), 4)
