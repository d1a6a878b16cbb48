"""What the Python package accepts and returns."""

import copy
import gc
import pickle
import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import weighpoint
from tests.services.samples import (
    SGD,
    SHAPES,
    assert_equal,
    counter,
    filled,
    level,
    noise,
    refused,
)

VALUES = np.arange(24).reshape(4, 6) / 4
BFLOAT16 = torch.tensor(VALUES).bfloat16()
FORMS = {
    "float64": VALUES,
    "float16": VALUES.astype(np.float16),
    "big-endian": VALUES.astype(">f4"),
    "column-major": np.asfortranarray(VALUES, np.float32),
    "strided": np.repeat(VALUES.astype(np.float32), 2, axis=1)[:, ::2],
    "unaligned": np.frombuffer(b"\0" + VALUES.astype("f4").tobytes(), "f4", offset=1).reshape(4, 6),
    "list": VALUES.tolist(),
    "torch": torch.tensor(VALUES, requires_grad=True),
    "torch, transposed": BFLOAT16.T.contiguous().T,
    "raw buffer": weighpoint.Raw(BFLOAT16.view(torch.int16).numpy().tobytes(), (4, 6), "bf16"),
    "raw address": weighpoint.Raw(BFLOAT16.data_ptr(), (4, 6), "bf16"),
}


def test_forms_of_a_tensor_alone_and_together(service):
    part = service.create("part", FORMS, SGD)
    assert_equal(part.pull(), dict.fromkeys(FORMS, VALUES))
    for name, form in FORMS.items():
        part.push({name: form})
    assert level(part.step(pull=True).weights) == 0


def many(make):
    """Enough to be examined together, with every rank and some that are empty."""
    shapes = [(), (0,), (3, 0), *((2,) * rank for rank in range(1, 9)), (5, 3), (1, 7)] * 2
    numbers = (np.arange(np.prod(shape)).reshape(shape) + i for i, shape in enumerate(shapes))
    return {f"é{i}": make(np.array(each, np.float32)) for i, each in enumerate(numbers)}


@pytest.mark.parametrize(
    "make", [np.array, lambda x: x.astype("f2"), torch.tensor, lambda x: torch.tensor(x).half()]
)
def test_many_tensors_of_one_form(service, make):
    expected = many(np.array)
    part = service.create("part", many(make), {**SGD, "momentum": 0.5})
    assert part.shapes == {name: each.shape for name, each in expected.items()}
    out = many(lambda x: make(np.full_like(x, 7)))
    part.pull(out=out)
    assert_equal({name: np.asarray(each) for name, each in out.items()}, expected)
    assert level(part.step(dict(reversed(many(make).items())), pull=True).weights) == 0

    part.set_state(part.get_state())
    state = part.get_state()
    assert level(state.weights) == 0
    assert_equal({name: each["momentum_buffer"] for name, each in state.moments.items()}, expected)
    assert {each.steps for each in state.counters.values()} == {1}


def test_one_odd_tensor_among_many(service):
    plain = {f"t{i}": VALUES.astype(np.float32) for i in range(40)}
    for kind, others in enumerate([plain, {name: torch.tensor(v) for name, v in plain.items()}]):
        skewed = np.frombuffer(bytearray(b"\0" + plain["t0"].tobytes()), "f4", offset=1)
        forms = [*FORMS.values(), skewed.reshape(4, 6), torch.tensor(plain["t0"]).T.contiguous().T]
        part = service.create(f"part{kind}", others, SGD)
        for form in forms:
            part.push({**others, "t9": form})
        assert_equal(part.step(pull=True).weights, dict.fromkeys(plain, (1 - len(forms)) * VALUES))
        for name in ("a\0b", 3):
            with pytest.raises(weighpoint.Invalid, match="a string with no NUL"):
                part.push({**others, name: others["t0"]})
        with pytest.raises(weighpoint.Invalid, match="9 dimensions"):
            part.push({**others, "t9": others["t0"].reshape(4, 6, 1, 1, 1, 1, 1, 1, 1)})
    frozen = np.frombuffer(plain["t0"].tobytes(), "f4").reshape(4, 6)
    with pytest.raises(weighpoint.Invalid, match="writable"):
        part.pull(out={**plain, "t9": frozen})


@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_narrow_types_round_as_pytorch_does(service, name, dtype):
    part = counter(service)
    rounded = {key: torch.tensor(each).to(dtype) for key, each in noise(0).items()}
    part.step(noise(0), wire=name)
    assert_equal(part.pull(), {key: -each.float().numpy() for key, each in rounded.items()})

    part = service.create("other", noise(0))
    assert_equal(part.pull(wire=name), {key: each.float().numpy() for key, each in rounded.items()})
    view = part.pull(dtype=name)
    out = {"b": torch.empty(SHAPES["b"], dtype=dtype), "w": torch.empty(SHAPES["w"])}
    part.pull(out=out)
    assert view["b"].tobytes() == rounded["b"].view(torch.int16).numpy().tobytes()
    assert torch.equal(out["b"], rounded["b"])
    assert np.array_equal(out["w"], noise(0)["w"])


MISTAKES = [
    ({"x": np.ones(3)}, {}, "there is no tensor 'x'"),
    ({"w": np.ones((101, 96))}, {}, "tensor 'w' has shape [96, 101], not [101, 96]"),
    ({"w": np.ones((96, 101), int)}, {}, "tensor 'w': its type is int64"),
    ({"w": np.ones((96, 101), complex)}, {}, "tensor 'w': its type is complex128"),
    ({"w": torch.ones(96, 101).long()}, {}, "tensor 'w': its type is torch.int64"),
    ({"w": torch.ones(96, 101).to_sparse()}, {}, "tensor 'w': it is sparse"),
    ({"w": None}, {}, "tensor 'w': its type is object"),
    ({"w": np.ones((1,) * 9)}, {}, "tensor 'w': 9 dimensions"),
    ({"w": weighpoint.Raw(b"1234", (96, 101), "fp32")}, {}, "tensor 'w': it has 4 bytes"),
    ({"w": weighpoint.Raw(0, (96, 101), "fp32")}, {}, "tensor 'w': its data is missing"),
    ({"w\0": np.ones((96, 101))}, {}, "no NUL"),
    ({}, {"wire": "int8"}, "wire must be one of fp32, bf16, fp16"),
    ({}, {"divisor": 0}, "divisor must be more than 0"),
    ({}, {"rates": [-1]}, "lr must be a number of 0 or more"),
    ({}, {"optimizer": {**SGD, "momentun": 0}}, "momentun"),
    ({}, {"optimizer": {**SGD, "lr": float("nan")}}, "optimizer.lr"),
    ({}, {"pull": weighpoint.Pull(ahead=-1)}, "ahead must be a whole number"),
    ({}, {"pull": weighpoint.Pull(ahead=257)}, "ahead is 257"),
    ({}, {"pull": weighpoint.Pull(predict="psychic")}, "predict must be one of"),
    ({}, {"pull": weighpoint.Pull(names=["x"])}, "there is no tensor 'x'"),
    ({}, {"pull": weighpoint.Pull(names=[])}, "no tensor is asked for"),
    ({}, {"pull": weighpoint.Pull(out={"b": np.ones(8200)})}, "tensor 'b': weights go to"),
    ({}, {"commit": weighpoint.Commit(metadata="text")}, "metadata must be bytes"),
]


def test_a_mistake_is_named_and_changes_nothing(service):
    part = counter(service)
    part.push(filled(1))
    for tensors, options, cause in MISTAKES:
        with refused(weighpoint.Invalid, cause):
            part.step({**filled(10, "b"), **tensors}, **options)
    with refused(weighpoint.Invalid, "not in a list"):
        part.push([np.ones(3)])
    result = part.step(pull=True)
    assert (result.version, level(result.weights)) == (1, -1)


def test_a_wrong_definition_makes_nothing(service):
    for name, weights, options, cause in [
        ("", filled(0), {}, "a component needs a name"),
        ("part", {}, {}, "at least one tensor"),
        ("part", {"": np.ones(1)}, {}, "a tensor needs a name"),
        ("part", filled(0), {"optimizer": {"type": "adamx"}}, "optimizer.type"),
        ("part", filled(0), {"optimizer": {"betas": (0.9, 1)}}, "optimizer.betas"),
        ("part", filled(0), {"lr_schedule": {"type": "cosine"}}, "total_steps"),
        ("part", filled(0), {"clip_norm": -1}, "clip_norm"),
        ("part", filled(0), {"durability": "never"}, "durability"),
        ("part", filled(0), {"window": 2000}, "window is 2000"),
    ]:
        with refused(weighpoint.Invalid, cause):
            service.create(name, weights, **options)
    assert service.list() == []


def test_descriptions(service):
    settings = weighpoint.Settings(
        optimizer={"type": "adam", "lr": 0.5},
        lr_schedule={"type": "constant"},
        clip_norm=2,
        gap_aware=True,
        durability="commit",
        commit_seconds=3,
        manual_commits=True,
        window=4,
        independent=True,
        max_staleness=5,
        metadata=b"\0six",
    )
    service.create("zürich", {"scalar": 1.5}, {"lr": np.float32(0.5)})
    described = service.create("part", filled(0), **vars(settings)).describe()
    assert (described.settings, described.shapes) == (settings, SHAPES)
    assert [(each.name, each.tensor_count) for each in service.list()] == [
        ("part", 2),
        ("zürich", 1),
    ]
    assert service.open("zürich").pull()["scalar"].shape == ()


def test_what_was_pulled_never_changes(service):
    part = counter(service)
    rows = [part.step(filled(1), pull=True).weights["w"][3] for _ in range(100)]
    state, view = part.get_state().weights["b"], part.pull()
    part.step(filled(1), pull=True)
    service.close()
    del part
    gc.collect()
    assert [set(row) for row in rows] == [{-step} for step in range(1, 101)]
    assert set(state) == {-100}
    assert level(pickle.loads(pickle.dumps(view))) == level(copy.deepcopy(view)) == -100


def test_a_steady_loop_touches_no_new_memory(server, service, shared_memory):
    gradient = {"w": np.ones(4 << 20, np.float32)}
    part = service.create("part", gradient, SGD, durability="commit")
    addresses = set()
    for step in range(30):
        if step == 10:
            faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        view = part.step(gradient, pull=True).weights
        addresses.add(view.buffer.address)
    assert len(addresses) == 2
    pages_of_one_pull = 4096
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 2 * pages_of_one_pull
    assert server.shared_regions() == (3 if shared_memory else 0)


def test_buffers_and_prepared_tensors_are_used_in_place(service):
    part = counter(service)
    gradient, weights = part.buffer(), weighpoint.Tensors(filled(0))
    gradient["b"][:] = 1
    gradient.flat[gradient.span("w")] = 2
    part.push(gradient.select(["b"]))
    part.step(gradient, pull=weighpoint.Pull(out=weights))
    assert level(weights) == -2
    part.step(gradient, pull=weighpoint.Pull(out=gradient))
    assert_equal(gradient, {**filled(-4, "w"), **filled(-3, "b")})


def test_threads_share_a_handle(service):
    part = counter(service)

    def work(_):
        for _ in range(25):
            part.push(filled(1))
            assert level(part.pull()) <= 0
            part.step(filled(1))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert (part.version, level(part.pull())) == (100, -200)
