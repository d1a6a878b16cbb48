"""A loop goes on, to the same bits, on a service that has loaded its component from a peer."""

import pytest

import weighpoint
from tests.services.client.torch import plain_loop
from tests.services.client.torch.support import assert_same
from tests.services.client.torch.test_resume import VARIANTS, after_batches


@pytest.mark.parametrize("variant", ["plain", "delayed", "durable steps", "wrapped"])
def test_a_loop_resumes_from_a_loaded_component(where, service, tmp_path, variant):
    options, loading = VARIANTS[variant]
    place = {**where, **options, "resume": True}
    expected = plain_loop.run({**place, "name": where["name"] + "!"}, **loading())
    plain_loop.run(place, after_batches(7), **loading()).close()
    plain_loop.run(place, after_batches(5), **loading()).close(commit=False)  # ahead of its commit

    with weighpoint.connect(tmp_path, threads=1) as loader:
        for each in service.list():
            if each.name.startswith(where["name"]):
                loader.load_from_peers(each.name, [service.address])
        steps = []
        place["service"] = loader.address
        resumed = plain_loop.run(place, lambda loop: steps.append(loop.step), **loading())

    assert steps[0] >= 3
    assert_same(resumed, expected)
