"""MeaFormer, from Tang et al., "Accurate and Robust Lesion RECIST Diameter Prediction and
Segmentation with Transformers"."""

from torch import Tensor, nn

from meaformer.lib.network.backbone import Backbone
from meaformer.lib.network.heads import PredictionHead, regression_head
from meaformer.lib.network.presets import Preset, Step
from meaformer.lib.network.transformer import Transformer


class MeaFormer(nn.Module):
    """One step's network. The two steps differ in their number of keypoints, K."""

    def __init__(self, preset: Preset, step: Step) -> None:
        super().__init__()
        self.preset, self.step = preset, step
        self.shape = preset.architecture
        self.backbone = Backbone(self.shape)
        self.transformer = Transformer(self.shape, step.keypoints)
        self.prediction_head = PredictionHead(self.shape, 1 + step.keypoints)
        self.regression_head = regression_head(self.shape.width)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """`[B, C, S, S]` to two tensors.

        `[B, 1 + K, S, S]`: the mask's logits, then a heatmap for each keypoint.
        `[B, decoder layers, K, 2]`: each layer's keypoints as (x, y) from 0 to 1.
        """
        full, half, quarter = self.backbone(image)
        encoded, queries = self.transformer(quarter)
        # The paper's softmax over (x, y) would force x + y = 1; DETR's sigmoid does not.
        keypoints = self.regression_head(queries).float().sigmoid()
        return self.prediction_head(full, half, encoded).float(), keypoints
