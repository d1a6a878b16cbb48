"""A task whose stages move their weights and gradients as on a GPU."""

import pytest

from tests.services.client.torch import late_stream
from tests.services.hosted import zoo


def awkward(is_prompt):
    late_stream.install(pytest.MonkeyPatch(), is_prompt)
    return zoo.awkward()
