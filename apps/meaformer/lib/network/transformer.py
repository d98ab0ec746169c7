"""The encoder and decoder, with one attention head and fixed positions added at every layer."""

import warnings

import torch
from monai.networks.blocks import MLPBlock
from monai.networks.blocks.pos_embed_utils import build_sincos_position_embedding
from torch import Tensor, nn
from torch.nn import functional

from meaformer.lib.network.presets import Architecture

# Up to here the plain product is faster than the fused kernel, whose gain is memory.
FEW_TOKENS = 1024


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        q, k, v = self.query(queries), self.key(keys), self.value(values)
        if k.shape[1] <= FEW_TOKENS:
            return self.out((q * q.shape[-1] ** -0.5 @ k.mT).softmax(-1) @ v)
        attended = functional.scaled_dot_product_attention(q[:, None], k[:, None], v[:, None])
        return self.out(attended[:, 0])


class EncoderLayer(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.attention = Attention(shape.width)
        self.feedforward = MLPBlock(shape.width, shape.feedforward_width, act="RELU")
        self.norm1, self.norm2 = nn.LayerNorm(shape.width), nn.LayerNorm(shape.width)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        normed = self.norm1(tokens)
        placed = normed + positions
        tokens = tokens + self.attention(placed, placed, normed)
        return tokens + self.feedforward(self.norm2(tokens))


class DecoderLayer(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.self_attention, self.cross_attention = Attention(shape.width), Attention(shape.width)
        self.feedforward = MLPBlock(shape.width, shape.feedforward_width, act="RELU")
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(shape.width) for _ in range(3))

    def forward(self, queries: Tensor, memory: Tensor) -> Tensor:
        normed = self.norm1(queries)
        queries = queries + self.self_attention(normed, normed, normed)
        queries = queries + self.cross_attention(self.norm2(queries), memory, memory)
        return queries + self.feedforward(self.norm3(queries))


class Transformer(nn.Module):
    positions: Tensor

    def __init__(self, shape: Architecture, queries: int) -> None:
        super().__init__()
        side = shape.input_size // 4
        # MONAI calls torch.meshgrid in a way that torch warns of, which users cannot act on.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            positions = build_sincos_position_embedding([side] * 2, shape.width, 2, temperature=30)
        self.register_buffer("positions", positions.data)
        self.encoder = nn.ModuleList(EncoderLayer(shape) for _ in range(shape.encoder_layers))
        self.decoder = nn.ModuleList(DecoderLayer(shape) for _ in range(shape.decoder_layers))
        self.queries = nn.Parameter(torch.randn(1, queries, shape.width))
        self.memory_norm, self.query_norm = nn.LayerNorm(shape.width), nn.LayerNorm(shape.width)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """`[B, C, H, W]` to the same shape, and the `[B, layers, queries, C]` decoded queries."""
        tokens = features.flatten(2).transpose(1, 2)
        for layer in self.encoder:
            tokens = layer(tokens, self.positions)
        # Positions enter the values too: a query must report where it looked.
        memory = self.memory_norm(tokens) + self.positions
        queries, decoded = self.queries.expand(features.shape[0], -1, -1), []
        for layer in self.decoder:
            queries = layer(queries, memory)
            decoded.append(queries)
        encoded = tokens.transpose(1, 2).unflatten(2, features.shape[2:])
        return encoded, self.query_norm(torch.stack(decoded, 1))
