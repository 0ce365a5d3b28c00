"""The U-Net of `heartfit.learning.unet` in PyTorch, with conversion to and from its weight arrays."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from heartfit.learning.unet import BLOCK_SIZE, Weights, count_levels, get_space_to_depth_axes


class UNet(nn.Module):
    """A U-Net on blocks of `BLOCK_SIZE` pixels per axis. The layers' names are the keys of the stored weights.

    Args:
        widths: Number of channels at each level, finest first.
        class_count: Number of output classes, including the background.
        dimension_count: 2 or 3.
        context_channel_count: Number of input channels that a block has in addition to its pixels.
    """

    def __init__(
        self, widths: Sequence[int], class_count: int, dimension_count: int = 2, context_channel_count: int = 0
    ) -> None:
        super().__init__()
        self.level_count = len(widths)
        self.dimension_count = dimension_count
        convolution = nn.Conv2d if dimension_count == 2 else nn.Conv3d
        batch_norm = nn.BatchNorm2d if dimension_count == 2 else nn.BatchNorm3d
        pixels_per_block = BLOCK_SIZE**dimension_count

        def build_layer(input_width: int, output_width: int, kernel_size: int) -> nn.Sequential:
            return nn.Sequential(
                convolution(input_width, output_width, kernel_size, padding=kernel_size // 2, bias=False),
                batch_norm(output_width),
            )

        self.layers = nn.ModuleDict()
        input_widths = (pixels_per_block + context_channel_count, *widths)
        for level, width in enumerate(widths):
            self.layers[f"down{level}a"] = build_layer(input_widths[level], width, 3)
            self.layers[f"down{level}b"] = build_layer(width, width, 3)
        for level in range(self.level_count - 1):
            self.layers[f"narrow{level}"] = build_layer(widths[level + 1], widths[level], 1)
            self.layers[f"up{level}"] = build_layer(widths[level], widths[level], 3)
        self.layers["last"] = build_layer(widths[0], widths[0], 3)
        self.layers["scores"] = nn.Sequential(convolution(widths[0], class_count * pixels_per_block, 1))
        self._use_channels_last()

    @classmethod
    def from_weights(cls, weights: Weights) -> Self:
        """Load an exported network for further training. Its batch normalization stays folded in."""
        *kernel_shape, input_width, _ = weights["down0a.kernel"].shape
        pixels_per_block = BLOCK_SIZE ** len(kernel_shape)
        network = cls(
            widths=[len(weights[f"down{level}a.bias"]) for level in range(count_levels(weights))],
            class_count=len(weights["scores.bias"]) // pixels_per_block,
            dimension_count=len(kernel_shape),
            context_channel_count=input_width - pixels_per_block,
        )
        for name, layer in network.layers.items():
            kernel = torch.tensor(weights[f"{name}.kernel"], dtype=torch.float32)
            layer[0].weight = nn.Parameter(kernel.movedim((-1, -2), (0, 1)))
            layer[0].bias = nn.Parameter(torch.tensor(weights[f"{name}.bias"], dtype=torch.float32))
            del layer[1:]
        network._use_channels_last()
        return network

    def forward(self, images: torch.Tensor, context: torch.Tensor | None = None) -> torch.Tensor:
        """Compute the class scores of every pixel.

        Args:
            images: (batch, *shape) intensities.
            context: (batch, *blocks, context_channel_count) additional inputs.

        Returns:
            (batch, *blocks, class_count, pixels_per_block) logits, in the order of `split_tensor_into_blocks`.
        """
        max_pool = functional.max_pool2d if self.dimension_count == 2 else functional.max_pool3d
        features = split_tensor_into_blocks(images, self.dimension_count)
        if context is not None:
            features = torch.cat([features, context], dim=-1)
        features = features.movedim(-1, 1)
        skip_connections = []
        for level in range(self.level_count):
            if level > 0:
                skip_connections.append(features)
                features = max_pool(features, 2)
            features = self._apply_layer_with_relu(f"down{level}a", features)
            features = self._apply_layer_with_relu(f"down{level}b", features)
        for level in reversed(range(self.level_count - 1)):
            features = functional.interpolate(self.layers[f"narrow{level}"](features), scale_factor=2)
            features = self._apply_layer_with_relu(f"up{level}", features + skip_connections[level])
        scores: torch.Tensor = self.layers["scores"](self._apply_layer_with_relu("last", features))
        return scores.movedim(1, -1).unflatten(-1, (-1, BLOCK_SIZE**self.dimension_count))

    def export_weights(self) -> dict[str, np.ndarray]:
        """Return the weights for numpy inference, with batch normalization folded into each convolution."""
        self.eval()
        weights = {}
        for name, layer in self.layers.items():
            fused = nn.utils.fuse_conv_bn_eval(*layer) if len(layer) > 1 else layer[0]
            weights[f"{name}.kernel"] = fused.weight.detach().movedim((0, 1), (-1, -2)).contiguous().numpy()
            weights[f"{name}.bias"] = fused.bias.detach().numpy()
        return weights

    def _apply_layer_with_relu(self, name: str, features: torch.Tensor) -> torch.Tensor:
        return functional.relu(self.layers[name](features), inplace=True)

    def _use_channels_last(self) -> None:
        self.to(memory_format=torch.channels_last if self.dimension_count == 2 else torch.channels_last_3d)


def split_tensor_into_blocks(values: torch.Tensor, dimension_count: int) -> torch.Tensor:
    """Rearrange (..., *shape) as (..., *blocks, pixels_per_block), where `shape` has `dimension_count` axes."""
    leading_count = values.ndim - dimension_count
    split_shape = list(values.shape[:leading_count])
    for size in values.shape[leading_count:]:
        split_shape += [size // BLOCK_SIZE, BLOCK_SIZE]
    spatial_axes = [leading_count + axis for axis in get_space_to_depth_axes(dimension_count)]
    blocks = values.reshape(split_shape).permute(*range(leading_count), *spatial_axes)
    return blocks.flatten(leading_count + dimension_count)
