"""Quantizing a PyTorch module, and observing a live one. `import ptq` does not import this."""

import contextlib
import fnmatch
import functools
import inspect
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from ._arrays import is_array
from ._config import ConfigSource
from ._errors import DataError, UsageError
from ._jobs import run
from ._observers import Observers
from ._report import Report
from ._session import Batch

__all__ = ["export", "observe", "quantize"]


@contextlib.contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Each part gets its own mode back, so frozen batch norms stay frozen."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


def _inputs(module: torch.nn.Module, batch: Batch, count: int | None) -> dict[str, Any]:
    """The part of a batch that `forward` takes, under the names of its parameters."""
    parameters = inspect.signature(module.forward).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if isinstance(batch, Mapping):
        # Given its labels, a Hugging Face model would compute the loss.
        return {p.name: batch[p.name] for p in named if p.name in batch and p.name != "labels"}
    count = count or max(sum(p.default is p.empty for p in named), 1)
    names = itertools.chain((p.name for p in named), (f"input_{i}" for i in itertools.count()))
    return dict(zip(names, batch[:count], strict=False))


def _example(value: Any, module: torch.nn.Module) -> Any:
    """PyTorch would take a batch of one for a fixed size."""
    tensor = torch.as_tensor(value)
    if tensor.ndim and len(tensor) == 1:
        tensor = torch.cat([tensor, tensor])
    weights = next(module.parameters(), tensor)
    both_float = tensor.is_floating_point() and weights.is_floating_point()
    return tensor.to(weights.device, weights.dtype if both_float else tensor.dtype)


def _dynamic_axes(tensor: Any, is_first: bool) -> dict[int, Any] | None:
    """The batch, and the length of token ids. Inputs that share an axis share its name."""
    auto = torch.export.Dim.AUTO
    axes = {0: "batch" if is_first else auto}
    if tensor.ndim == 2 and not tensor.is_floating_point():
        axes[1] = auto
    return axes if tensor.ndim else None


def export(
    module: torch.nn.Module, batch: Batch, *, inputs: int | None = None, **options: Any
) -> bytes:
    """The module in evaluation mode, as a float ONNX model with a dynamic batch axis.

    A tuple starts with as many inputs as `forward` requires, or as `inputs` says. `options` go to
    `torch.onnx.export`.
    """
    if not isinstance(batch, Mapping | tuple | list):
        batch = [batch]
    elif not isinstance(batch, Mapping) and batch and isinstance(batch[0], Mapping):
        batch = batch[0]
    given = {
        name: _example(value, module) for name, value in _inputs(module, batch, inputs).items()
    }
    if not given:
        raise DataError("the batch holds nothing that the module's forward takes")
    by_name = isinstance(batch, Mapping)
    shapes = {name: _dynamic_axes(given[name], i == 0) for i, name in enumerate(given)}
    defaults: dict[str, Any] = {
        "args": () if by_name else tuple(given.values()),
        "kwargs": given if by_name else None,
        "dynamic_shapes": shapes if by_name else tuple(shapes.values()),
        "input_names": list(given),
        "verbose": False,
    }
    with _evaluating(module):
        program: Any = torch.onnx.export(module, dynamo=True, **(defaults | options))
    return bytes(program.model_proto.SerializeToString())


def quantize(
    module: torch.nn.Module,
    data: Iterable[Batch],
    output: str | os.PathLike[str] | None = None,
    *,
    config: ConfigSource = None,
    inputs: int | None = None,
    export_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Report:
    """Exports a module, calibrates it on a data loader, and writes a checked ONNX file.

    `settings` are those of `ptq.run`, such as `check_data` and `labels`. The module stays as it is.
    """
    batches = iter([data] if is_array(data) or isinstance(data, Mapping) else data)
    first = next(batches, None)
    if first is None:
        raise DataError("the data gave no batches; was it an iterator that is used up?")
    model = export(module, first, inputs=inputs, **(export_options or {}))
    if output is not None:
        settings["output"] = output
    return run(config, model=model, data=itertools.chain([first], batches), **settings)


def _tensors(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(f"{name}.{key}", item)


@contextlib.contextmanager
def observe(
    module: torch.nn.Module,
    match: str | None = None,
    *,
    observers: Observers | None = None,
    channel_axis: int | None = None,
) -> Iterator[Observers]:
    """Observes the float tensors that go in and out of a module's parts while the block runs.

    The parts are those whose names match a shell pattern, or else all that have no children. Their
    tensors are called "NAME.input" and "NAME.output", or "NAME.output.0" where there are several.
    """
    seen = Observers() if observers is None else observers

    def record(name: str, value: Any) -> None:
        for tensor_name, tensor in _tensors(name.removeprefix("."), value):
            if tensor.is_floating_point():
                seen.add(tensor_name, tensor, channel_axis if tensor.ndim > 1 else None)

    # Inputs are taken beforehand, since a part may work in place.
    def before(name: str, _: object, arguments: tuple[Any, ...]) -> None:
        record(f"{name}.input", arguments[0] if len(arguments) == 1 else arguments)

    def after(name: str, _: object, arguments: object, result: Any) -> None:
        record(f"{name}.output", result)

    parts = [
        (name, part)
        for name, part in module.named_modules()
        if (fnmatch.fnmatchcase(name, match) if match else not any(True for _ in part.children()))
    ]
    if not parts:
        raise UsageError(f"no part of the module matches {match!r}; see its named_modules()")
    with contextlib.ExitStack() as hooks:
        for name, part in parts:
            hooks.enter_context(part.register_forward_pre_hook(functools.partial(before, name)))
            hooks.enter_context(part.register_forward_hook(functools.partial(after, name)))
        yield seen
