"""Starting the backbone from HRNet-W48's ImageNet weights, as timm publishes them."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file

from meaformer.lib.core.errors import InputError
from meaformer.lib.network.backbone import Backbone

_WANTED = "Give model.safetensors of timm/hrnet_w48.ms_in1k, with the paper preset."
CT_CHANNELS = 3
"""The first input channels are windows of the scan. The rest are prompts."""


def load_imagenet(backbone: Backbone, path: Path) -> None:
    try:
        stored = load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is not a readable safetensors file. {_WANTED}") from error
    weights = backbone.state_dict()
    for name, own in weights.items():
        if not own.is_floating_point():
            continue
        # ImageNet's first filters see red, green and blue; ours see each window as grey.
        is_first = name == "conv1.weight"
        own = own[:, :CT_CHANNELS] if is_first else own
        if name not in stored or stored[name].shape != own.shape:
            raise InputError(f"{path} has no {name} of shape {tuple(own.shape)}. {_WANTED}")
        own.copy_(stored[name].mean(1, keepdim=True) if is_first else stored[name])
