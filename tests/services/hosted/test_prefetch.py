"""A stage's next weights arrive beside a backward."""

import pytest
import torch
from torch import nn

from tests.services.client.torch import late_stream
from weighpoint.torch.pipeline._weights import _Part


@pytest.mark.parametrize("sets", [2, 3])
def test_they_are_read_once_and_spare_those_in_use(monkeypatch, sets):
    late_stream.install(monkeypatch, is_prompt=False)
    parameter = nn.Parameter(torch.zeros(2, 2))
    part = _Part([parameter], torch.float32, torch.device("cpu"))
    places = [torch.full([4], float(version)) for version in range(3)]
    for version in (0, 1):
        part.bind(places[version].data_ptr(), version)
    part.prefetch(places[2].data_ptr(), 2, sets)
    assert parameter[0, 0] == 1
    part.end_backward()

    for place in places:
        place.fill_(-1)
    seen = []
    for version in (2, 1, 0):
        part.bind(places[version].data_ptr(), version)
        seen.append(int(parameter[0, 0]))
    assert seen == [2, 1, 0 if sets == 3 else -1]
