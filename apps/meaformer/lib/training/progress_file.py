"""Where a run stands, on disk, so that it resumes after a kill."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from meaformer.lib.core.errors import InputError
from meaformer.lib.io.files import atomic_write
from meaformer.lib.training.updates import Updater


class OtherRunError(InputError):
    """The progress in a folder is not this run's, or cannot be read."""


@dataclass
class Position:
    recipe: str
    """A hash of the run's data and settings: another run's progress is never taken up."""
    updates: int = 0
    seconds: float = 0
    rounds: int = 0


def save_progress(path: Path, updater: Updater, position: Position) -> None:
    device = next(updater.network.parameters()).device
    tensors = {f"network/{name}": values for name, values in updater.network.state_dict().items()}
    for key, weights in updater.network.named_parameters():
        for index, optimizer in enumerate(updater.optimizers):
            state = optimizer.state.get(weights, {})
            tensors |= {f"optimizer/{index}/{key}/{name}": values for name, values in state.items()}
    tensors[f"random/{device.type}"] = (
        torch.cuda if device.type == "cuda" else torch
    ).get_rng_state()
    with atomic_write(path) as draft:
        stored = {name: values.cpu().contiguous() for name, values in tensors.items()}
        draft.write_bytes(save(stored, {"position": json.dumps(asdict(position))}))


def restore_progress(path: Path, updater: Updater, recipe: str) -> Position:
    if not path.exists():
        return Position(recipe)
    try:
        with safe_open(path, "pt") as stored:
            position = Position(**json.loads(stored.metadata()["position"]))
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
    except SafetensorError:
        raise OtherRunError(f"{path} is damaged. Delete its folder to start afresh.") from None
    if position.recipe != recipe:
        raise OtherRunError(
            f"{path.parent} holds an unfinished run with other data or settings. "
            "Repeat that command to finish it, or choose another folder."
        )

    def under(prefix: str) -> dict[str, torch.Tensor]:
        return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

    updater.network.load_state_dict(under("network/"))
    device = next(updater.network.parameters()).device
    for key, weights in updater.network.named_parameters():
        for index, optimizer in enumerate(updater.optimizers):
            for name, values in under(f"optimizer/{index}/{key}/").items():
                # Fused AdamW needs its moments laid out in memory as the weights are.
                like = weights if values.shape == weights.shape else values
                optimizer.state[weights][name] = torch.empty_like(like, device=device).copy_(values)
    if (state := tensors.get(f"random/{device.type}")) is not None:
        (torch.cuda if device.type == "cuda" else torch).set_rng_state(state)
    return position
