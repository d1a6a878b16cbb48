"""A plain loop under DDP, and a Trainer, on two ranks under torchrun."""

import weighpoint
from tests.services.client.torch.support import run_script


def test_they_equal_pytorch_and_survive_kill_9(tmp_path, device):
    killed = run_script("two_ranks.py", "first", device, ranks=2, cwd=tmp_path)
    assert (tmp_path / "out/checkpoint-4").exists() and "SIGKILL" in killed.stderr, killed.stderr
    resumed = run_script("two_ranks.py", "second", device, ranks=2, cwd=tmp_path)
    assert resumed.returncode == 0, resumed.stderr
    with weighpoint.connect(tmp_path / "state") as service:
        assert service.describe("loop").version == 9  # committed at the exit
