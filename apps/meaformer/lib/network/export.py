"""Between torch networks and model folders."""

import hashlib
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from meaformer.lib.core.errors import MeaFormerError
from meaformer.lib.io.files import atomic_write
from meaformer.lib.network.checkpoint import DESCRIPTION_FILE, FORMAT, Checkpoint
from meaformer.lib.network.model import MeaFormer
from meaformer.lib.network.presets import INPUT_CHANNELS, Step


def load_network(checkpoint: Checkpoint, step: Step) -> MeaFormer:
    network = MeaFormer(checkpoint.preset, step)
    network.load_state_dict({k: torch.from_numpy(v) for k, v in checkpoint.weights(step).items()})
    return network.eval()


def save_model(
    folder: Path, networks: dict[Step, MeaFormer], training: dict[str, Any], like: Checkpoint | None
) -> Checkpoint:
    """Write a model folder. Graphs hold no weights, so those of `like`'s preset are reused."""
    weights = {step: _stored_weights(networks[step]) for step in Step}
    preset = networks[Step.OUTLINE].preset
    version = f"{preset.name}-{hashlib.sha256(b''.join(weights.values())).hexdigest()[:10]}"
    saved = Checkpoint(folder, preset, version, training)
    description = {"format": FORMAT, "preset": preset.name, "version": version}
    files = {saved.weights_path(step): weights[step] for step in Step}
    for step in Step:
        graph = like.graph_path(step).read_bytes() if like else _graph(MeaFormer(preset, step))
        files[saved.graph_path(step)] = graph
    # The description comes last: a folder that has one is whole.
    text = json.dumps({**description, "training": training}, indent=1) + "\n"
    files[folder / DESCRIPTION_FILE] = text.encode()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / DESCRIPTION_FILE).unlink(missing_ok=True)
    for path, content in files.items():
        with atomic_write(path) as scratch:
            scratch.write_bytes(content)
    return saved


def _stored_weights(network: MeaFormer) -> bytes:
    """Kernels in half precision, which halves the files; statistics and biases in full."""
    tensors = {
        name: (values.half() if values.ndim > 1 else values).cpu().contiguous()
        for name, values in network.state_dict().items()
        if values.is_floating_point()
    }
    if not all(values.isfinite().all() for values in tensors.values()):
        raise MeaFormerError("Training diverged, so nothing was saved. Lower the learning rate.")
    return save(tensors)


def _graph(network: MeaFormer) -> bytes:
    """The network as ONNX, with each weight left as a name for the runtime to fill."""
    import onnx
    import onnxscript.optimizer

    size = network.shape.input_size
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(),
            (torch.zeros(2, INPUT_CHANNELS, size, size),),
            input_names=["image"],
            output_names=["maps", "keypoints"],
            dynamic_shapes=({0: "batch"},),
            optimize=False,
            verbose=False,
        )
    assert program is not None
    # As inputs, the weights are safe from the optimiser, which would fold them into constants.
    graph = program.model.graph
    weights = list(graph.initializers.values())
    graph.initializers.clear()
    graph.inputs.extend(weights)
    for weight in weights:
        weight.const_value = None
    onnxscript.optimizer.optimize(program.model)
    model = program.model_proto
    used = {name for node in model.graph.node for name in node.input}
    for weight_input in model.graph.input[1:]:
        if weight_input.name in used:
            tensor = model.graph.initializer.add(
                name=weight_input.name,
                data_type=onnx.TensorProto.FLOAT,
                dims=[dim.dim_value for dim in weight_input.type.tensor_type.shape.dim],
                data_location=onnx.TensorProto.EXTERNAL,
            )
            tensor.external_data.add(key="location", value=f"{network.step}.safetensors")
    del model.graph.input[1:], model.graph.value_info[:]
    # The exporter's notes hold source paths.
    parts: list[Any] = [model, model.graph, *model.graph.node]
    for part in parts:
        del part.metadata_props[:]
    return model.SerializeToString()
