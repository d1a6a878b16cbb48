"""A plain loop under DDP, and a Trainer, on two ranks."""

import signal

import weighpoint
from tests.services.client.torch.support import run_script


def test_they_equal_pytorch_and_survive_kill_9(tmp_path, device):
    run_script("two_ranks.py", "first", device, ranks=2, cwd=tmp_path, status=-signal.SIGKILL)
    assert (tmp_path / "out/checkpoint-4").exists()
    run_script("two_ranks.py", "second", device, ranks=2, cwd=tmp_path)
    with weighpoint.connect(tmp_path / "state") as service:
        assert service.describe("loop").version == 9  # committed at the exit
