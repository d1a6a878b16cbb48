"""What a component must hold, computed in NumPy, and the calls that change it.

SGD with a momentum of one half and a rate of one multiplies only by powers of two, so every bit is
determined. A gradient that is lost or counted twice stays in the weights for good.
"""

from dataclasses import dataclass, replace

import numpy as np

OPTIMIZER = {"type": "sgd", "lr": 1, "momentum": 0.5}


@dataclass(frozen=True, eq=False)
class Version:
    number: int
    weights: np.ndarray
    velocity: np.ndarray

    def stepped(self, gradient):
        velocity = np.float32(0.5) * self.velocity + gradient
        return Version(self.number + 1, self.weights - velocity, velocity)

    def equals(self, other):
        return (
            self.number == other.number
            and np.array_equal(self.weights, other.weights)
            and np.array_equal(self.velocity, other.velocity)
        )

    @staticmethod
    def read(part):
        state = part.get_state()
        (velocity,) = state.moments["w"].values()
        return Version(state.version, state.weights["w"].copy(), velocity.copy())


@dataclass(frozen=True)
class Model:
    present: Version
    committed: Version  # on request
    pushed: np.ndarray | int = 0

    @staticmethod
    def of_zeros(size):
        first = Version(0, np.zeros(size, np.float32), np.zeros(size, np.float32))
        return Model(first, first)

    def after(self, call, gradient=None):
        if call == "push":
            return replace(self, pushed=self.pushed + gradient)
        if call == "step":
            return Model(self.present.stepped(self.pushed + gradient), self.committed)
        if call == "commit":
            return replace(self, committed=self.present)
        assert call == "rewind"
        return Model(self.committed, self.committed)
