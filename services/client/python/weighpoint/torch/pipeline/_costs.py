"""An operation's cost from its shapes alone, so that all ranks choose the same cuts."""

from torch import Tensor, nn

# Elementwise work is bound by memory: an element takes as long as so many multiplications.
_ELEMENT_COST = 30
_PRODUCTS = frozenset({"matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm"})


def estimate(name: str, inputs: list[Tensor], outputs: list[Tensor]) -> int:
    if not inputs or not outputs or outputs[0].is_nested:
        return 0
    elements = outputs[0].numel()
    if name.startswith("conv") and len(inputs) > 1:
        return elements * inputs[1].shape[1:].numel()
    if name in _PRODUCTS:
        return elements * inputs[-2].shape[-1]
    if name == "scaled_dot_product_attention":
        return 2 * elements * inputs[1].shape[-2]
    if outputs[0]._is_view():
        return 0
    weights = sum(
        each.numel() for each in inputs if isinstance(each, nn.Parameter) and each.dim() == 2
    )
    if weights and not name.startswith("embedding"):  # linear, recurrent and attention layers
        return inputs[0].shape[:-1].numel() * weights
    return _ELEMENT_COST * elements
