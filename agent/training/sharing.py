"""On a CPU, what the sequences of one forward pass begin with in common is computed once.

An agent's sequences open with the same system message, tools and examples, and a task's rollouts with the same question
too. So the batch is packed as a tree, in which a token attends to its ancestors, and the results are spread back over
the rows. Losses and gradients are those of the plain batch. On a GPU, the tree's mask would rule out the fastest
attention kernels.
"""

from typing import Any

from workings.training.libraries import torch

_FAMILIES = ("llama", "qwen2", "qwen3")
"""Those in which tokens meet only through attention, and know their places only from `position_ids`."""


def share_prefixes(model: Any) -> None:
    """Applies to the calls by which TRL's trainers get logprobs."""
    config = model.config
    if model.device.type == "cpu" and config.model_type in _FAMILIES and not getattr(config, "sliding_window", None):
        packing = _Packing()
        model.register_forward_pre_hook(packing.pack, with_kwargs=True)
        model.register_forward_hook(packing.spread)


class _Packing:
    _nodes: Any = None
    """The node of each token in the batch under way, and -1 for padding."""

    def pack(self, _: Any, args: Any, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        self._nodes = None
        if not (given.get("fused_lm_head") and "attention_mask" in given) or len(given["input_ids"]) == 1:
            return args, given
        tree: dict[tuple[int, int, int], int] = {}
        rows = zip(given["input_ids"].tolist(), given["labels"].tolist(), given["attention_mask"].tolist(), strict=True)
        self._nodes = torch.tensor([_add(tree, *row) for row in rows])
        sees = torch.eye(len(tree), dtype=torch.bool)
        for (parent, _, _), node in tree.items():
            if parent >= 0:
                sees[node] |= sees[parent]
        _, ids, targets = torch.tensor(list(tree)).T[:, None]
        packed = {"input_ids": ids, "position_ids": sees.sum(1)[None] - 1, "attention_mask": sees[None, None]}
        return args, given | packed | {"labels": None, "shift_labels": targets}

    def spread(self, _: Any, __: Any, output: Any) -> Any:
        if self._nodes is None:
            return output
        by_node = {name: value[0] for name, value in output.items() if value.ndim == 2}
        return type(output)(**{name: _padded(value)[self._nodes] for name, value in by_node.items()})


def _add(tree: dict[tuple[int, int, int], int], ids: list[int], labels: list[int], real: list[int]) -> list[int]:
    """A node is a parent, a token, and the next token if that carries loss."""
    nodes, parent = [], -1
    for token, target, kept in zip(ids, labels[1:], real, strict=False):
        if kept:
            parent = tree.setdefault((parent, token, target), len(tree))
        nodes.append(parent if kept else -1)
    return nodes


def _padded(values: Any) -> Any:
    return torch.cat([values, values.new_zeros(1)])
