"""The prediction head for the mask and heatmaps, and the regression head for keypoints."""

from monai.networks.blocks import Convolution
from torch import Tensor, nn

from meaformer.lib.network.backbone import conv_norm_relu
from meaformer.lib.network.presets import Architecture

HEAD_WIDTH = 32
REGRESSION_WIDTH = 96


class PredictionHead(nn.Module):
    """Two doublings back to the input's size: the paper's deconvolutions, or skips."""

    def __init__(self, shape: Architecture, maps: int) -> None:
        super().__init__()
        self.skips = shape.skips
        if shape.skips:
            half, full = shape.stem_width, shape.stem_width // 2
            self.to_half = conv_norm_relu(shape.width, half).append(nn.Upsample(scale_factor=2))
            self.to_full = nn.Sequential(
                conv_norm_relu(half, half),
                conv_norm_relu(half, full, kernel=1),
                nn.Upsample(scale_factor=2),
            )
            self.to_maps = conv_norm_relu(full, full).append(nn.Conv2d(full, maps, 1))
        else:
            self.to_half = conv_norm_relu(shape.width, HEAD_WIDTH).append(_deconvolution())
            self.to_full = conv_norm_relu(HEAD_WIDTH, HEAD_WIDTH).append(_deconvolution())
            self.to_maps = nn.Sequential(nn.Conv2d(HEAD_WIDTH, maps, 1))

    def forward(self, full: Tensor, half: Tensor, quarter: Tensor) -> Tensor:
        if self.skips:
            return self.to_maps(self.to_full(self.to_half(quarter) + half) + full)
        return self.to_maps(self.to_full(self.to_half(quarter)))


def _deconvolution() -> nn.Module:
    return Convolution(
        spatial_dims=2,
        in_channels=HEAD_WIDTH,
        out_channels=HEAD_WIDTH,
        strides=2,
        kernel_size=4,
        act="RELU",
        norm="BATCH",
        bias=False,
        is_transposed=True,
        padding=1,
        output_padding=0,
    )


def regression_head(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, REGRESSION_WIDTH),
        nn.ReLU(),
        nn.Linear(REGRESSION_WIDTH, REGRESSION_WIDTH),
        nn.ReLU(),
        nn.Linear(REGRESSION_WIDTH, 2),
    )
