"""The first three stages of HRNet (Wang et al., "Deep High-Resolution Representation Learning").

Parameters have the names of timm's HRNet, so that its ImageNet weights load as they are.
"""

from monai.networks.nets.resnet import ResNetBlock, ResNetBottleneck
from torch import Tensor, nn

from meaformer.lib.network.presets import INPUT_CHANNELS, Architecture


def conv_norm(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def conv_norm_relu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return conv_norm(inputs, outputs, kernel, stride).append(nn.ReLU(inplace=True))


class ExchangeModule(nn.Module):
    """Residual blocks on each branch; then each of the first `outputs` branches sums them all."""

    def __init__(self, widths: list[int], blocks: int, outputs: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(*(ResNetBlock(width, width, spatial_dims=2) for _ in range(blocks)))
            for width in widths
        )
        self.fuse_layers = nn.ModuleList(
            nn.ModuleList(self._path(widths, source, target) for source in range(len(widths)))
            for target in range(outputs)
        )

    @staticmethod
    def _path(widths: list[int], source: int, target: int) -> nn.Module:
        if source == target:
            return nn.Identity()
        if source > target:
            upsample = nn.Upsample(scale_factor=2 ** (source - target))
            return conv_norm(widths[source], widths[target], kernel=1).append(upsample)
        width = widths[source]
        halvings = [conv_norm_relu(width, width, stride=2) for _ in range(target - source - 1)]
        return nn.Sequential(*halvings, conv_norm(width, widths[target], stride=2))

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        features = [branch(x) for branch, x in zip(self.branches, features, strict=True)]
        fused = []
        for paths in self.fuse_layers:
            first, *rest = (path(x) for path, x in zip(paths.children(), features, strict=True))
            fused.append(sum(rest, first).relu())
        return fused


class Backbone(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        stem, widths = shape.stem_width, [shape.width, 2 * shape.width, 4 * shape.width]
        self.full_size = conv_norm_relu(INPUT_CHANNELS, stem // 2) if shape.skips else nn.Identity()
        inputs = stem // 2 if shape.skips else INPUT_CHANNELS
        self.conv1, self.bn1 = conv_norm(inputs, stem, stride=2)
        self.conv2, self.bn2 = conv_norm(stem, stem, stride=2)
        self.layer1, channels = nn.Sequential(), stem
        for _ in range(shape.bottlenecks):
            shortcut = conv_norm(channels, 4 * stem, kernel=1) if channels == stem else None
            self.layer1.append(ResNetBottleneck(channels, stem, 2, downsample=shortcut))
            channels = 4 * stem
        self.transition1 = nn.ModuleList(
            [
                conv_norm_relu(channels, widths[0]),
                nn.Sequential(conv_norm_relu(channels, widths[1], stride=2)),
            ]
        )
        self.stage2 = nn.Sequential(ExchangeModule(widths[:2], shape.blocks, outputs=2))
        self.transition2 = nn.ModuleDict(
            {"2": nn.Sequential(conv_norm_relu(widths[1], widths[2], stride=2))}
        )
        outputs = [3] * (shape.stage3_modules - 1) + [1]
        self.stage3 = nn.Sequential(*(ExchangeModule(widths, shape.blocks, n) for n in outputs))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`[B, C, S, S]` to features at S, S/2 and S/4. The last is the paper's F."""
        full = self.full_size(image)
        half = self.bn1(self.conv1(full)).relu()
        quarter = self.layer1(self.bn2(self.conv2(half)).relu())
        branches = self.stage2([transition(quarter) for transition in self.transition1])
        return full, half, self.stage3([*branches, self.transition2["2"](branches[-1])])[0]
