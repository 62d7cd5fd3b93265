"""CLIP's image encoder, in a form that can stop at any block and leave patches out.

Parameter names are open_clip's, so its weights load unchanged.
"""

from collections import OrderedDict
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True)
class Shape:
    size: int
    patch: int
    width: int
    depth: int
    heads: int
    hidden: int
    embed: int
    quick_gelu: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def patches(self) -> int:
        return (self.size // self.patch) ** 2


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.in_proj_weight = nn.Parameter(torch.empty(3 * width, width))
        self.in_proj_bias = nn.Parameter(torch.empty(3 * width))
        self.out_proj = nn.Linear(width, width)

    def forward(self, x: Tensor, cls_only: bool, bias: Tensor | None) -> Tensor:
        w, b, d = self.in_proj_weight, self.in_proj_bias, x.shape[-1]
        if cls_only:
            qkv = (F.linear(x[:, :1], w[:d], b[:d]), *F.linear(x, w[d:], b[d:]).chunk(2, -1))
        else:
            qkv = F.linear(x, w, b).chunk(3, -1)
        q, k, v = (t.unflatten(-1, (self.heads, -1)).transpose(1, 2) for t in qkv)
        mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=bias)  # (batch, heads, rows, 64)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.quick_gelu = shape.quick_gelu
        self.ln_1, self.ln_2 = nn.LayerNorm(shape.width), nn.LayerNorm(shape.width)
        self.attn = Attention(shape.width, shape.heads)
        up, down = nn.Linear(shape.width, shape.hidden), nn.Linear(shape.hidden, shape.width)
        self.mlp = nn.ModuleDict(OrderedDict(c_fc=up, c_proj=down))

    def forward(self, x: Tensor, cls_only: bool = False, bias: Tensor | None = None) -> Tensor:
        x = (x[:, :1] if cls_only else x) + self.attn(self.ln_1(x), cls_only, bias)
        h = self.mlp["c_fc"](self.ln_2(x))
        if not self.quick_gelu:
            return x + self.mlp["c_proj"](F.gelu(h))
        # QuickGELU is silu(1.702 h) / 1.702. In this form it copies the widest tensor less often.
        down = self.mlp["c_proj"]
        h = F.silu(h.mul_(1.702), inplace=not h.requires_grad)
        return x + F.linear(h, down.weight / 1.702, down.bias)  # type: ignore[operator, arg-type]


class Tail(nn.Module):
    """The last blocks and the final norm: tokens in, the CLS vector out."""

    def __init__(self, blocks: nn.ModuleList, norm: nn.LayerNorm) -> None:
        super().__init__()
        self.blocks, self.norm = blocks, norm

    def forward(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        for i, block in enumerate(self.blocks, 1):
            x = block(x, i == len(self.blocks), bias)  # nothing reads the last block's patch rows
        return self.norm(x[:, 0]).float()


def keep_patches(tokens: Tensor, patches: Tensor) -> Tensor:
    """CLS and the given patches of each photo: (batch, 1 + kept, width)."""
    rows = F.pad(patches + 1, (1, 0))
    return tokens[torch.arange(len(tokens), device=tokens.device)[:, None], rows]


class Vit(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.conv1 = nn.Conv2d(3, shape.width, shape.patch, shape.patch, bias=False)
        self.class_embedding = nn.Parameter(torch.empty(shape.width))
        self.positional_embedding = nn.Parameter(torch.empty(1 + shape.patches, shape.width))
        self.ln_pre, self.ln_post = nn.LayerNorm(shape.width), nn.LayerNorm(shape.width)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.depth))
        self.proj = nn.Parameter(torch.empty(shape.width, shape.embed))  # into the space of the text

    def trunk(self, pixels: Tensor, opened: int, patches: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        """The tokens that enter the last `opened` blocks. Pixels are (batch, size, size, 3), 0 to 255."""
        mean, std = (255 * torch.tensor([self.shape.mean, self.shape.std])).to(pixels.device, non_blocking=True)
        x = self.conv1(((pixels - mean) / std).permute(0, 3, 1, 2)).flatten(2).transpose(1, 2)
        x = torch.cat([self.class_embedding.expand(len(x), 1, -1), x.float()], 1) + self.positional_embedding
        x = self.ln_pre(x if patches is None else keep_patches(x, patches))
        for block in self.blocks[: self.shape.depth - opened]:
            x = block(x, False, bias)
        return x

    def tail(self, opened: int) -> Tail:
        return Tail(self.blocks[self.shape.depth - opened :], self.ln_post)
