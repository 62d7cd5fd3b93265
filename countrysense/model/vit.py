"""CLIP's image encoder, in a form that can stop at any block and leave patches out.

Parameter names are open_clip's, so its weights load unchanged.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True)
class Shape:
    """The comments give ViT-B/16's numbers."""

    size: int  # 224 pixels a side
    patch: int  # 16 pixels a side
    width: int  # 768 numbers in a token
    depth: int  # 12 blocks
    heads: int  # 12
    hidden: int  # 3072 numbers inside the MLP
    embed: int  # 512 numbers in the space that pictures share with text
    quick_gelu: bool
    mean: tuple[float, ...]  # of red, green and blue in the pictures that CLIP learnt from
    std: tuple[float, ...]

    @property
    def patches(self) -> int:
        return (self.size // self.patch) ** 2


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
    """Each is (batch, heads, tokens, 64). torch does this in one call, but on a CPU in bfloat16 that call is slower."""
    if query.dtype != torch.bfloat16 or bias is not None:
        return F.scaled_dot_product_attention(query, key, value, bias)
    scores = (query * query.shape[-1] ** -0.5) @ key.transpose(-1, -2)
    return scores.softmax(dim=-1) @ value


class Attention(nn.Module):
    """Each token collects from the others, as much from each as its query matches that one's key."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.in_proj_weight = nn.Parameter(torch.empty(3 * width, width))  # queries, keys and values
        self.in_proj_bias = nn.Parameter(torch.empty(3 * width))
        self.out_proj = nn.Linear(width, width)

    def forward(self, x: Tensor, cls_only: bool = False, bias: Tensor | None = None) -> Tensor:
        """`bias` is added to the attention scores. Only the heat map uses it."""
        width = x.shape[-1]
        if cls_only:
            query = F.linear(x[:, :1], self.in_proj_weight[:width], self.in_proj_bias[:width])
            key, value = F.linear(x, self.in_proj_weight[width:], self.in_proj_bias[width:]).chunk(2, dim=-1)
        else:
            query, key, value = F.linear(x, self.in_proj_weight, self.in_proj_bias).chunk(3, dim=-1)
        mixed = attend(self.by_head(query), self.by_head(key), self.by_head(value), bias)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))

    def by_head(self, x: Tensor) -> Tensor:
        """(batch, tokens, 768) to (batch, 12, tokens, 64)."""
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class Mlp(nn.Module):
    """Each token on its own: wider, through a nonlinearity, and back."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.quick_gelu = shape.quick_gelu
        self.c_fc = nn.Linear(shape.width, shape.hidden)
        self.c_proj = nn.Linear(shape.hidden, shape.width)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.c_fc(x)
        if not self.quick_gelu:
            return self.c_proj(F.gelu(hidden))
        # QuickGELU is silu(1.702 h) / 1.702. In this form it copies the widest tensor less often.
        hidden = F.silu(hidden * 1.702) if hidden.requires_grad else F.silu(hidden.mul_(1.702), inplace=True)
        return F.linear(hidden, self.c_proj.weight / 1.702, self.c_proj.bias)


class Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(shape.width)
        self.ln_2 = nn.LayerNorm(shape.width)
        self.attn = Attention(shape.width, shape.heads)
        self.mlp = Mlp(shape)

    def forward(self, x: Tensor, cls_only: bool = False, bias: Tensor | None = None) -> Tensor:
        collected = self.attn(self.ln_1(x), cls_only, bias)
        if cls_only:
            x = x[:, :1]
        x = x + collected
        return x + self.mlp(self.ln_2(x))


class Vit(nn.Module):
    """The pretrained weights. `trunk` and `tail` are its two halves, and share them."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.conv1 = nn.Conv2d(3, shape.width, shape.patch, stride=shape.patch, bias=False)
        self.class_embedding = nn.Parameter(torch.empty(shape.width))
        self.positional_embedding = nn.Parameter(torch.empty(1 + shape.patches, shape.width))
        self.ln_pre = nn.LayerNorm(shape.width)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.depth))
        self.ln_post = nn.LayerNorm(shape.width)
        self.proj = nn.Parameter(torch.empty(shape.width, shape.embed))  # into the space of the text

    def forward(self, pixels: Tensor) -> Tensor:
        """(batch, 3, 224, 224) to (batch, 768)."""
        return self.tail(1)(self.trunk(1)(pixels))

    def trunk(self, opened: int) -> "Trunk":
        return Trunk(self, opened)

    def tail(self, opened: int) -> "Tail":
        return Tail(self.blocks[self.shape.depth - opened :], self.ln_post)


class Trunk(nn.Module):
    """From pixels to the tokens that enter the last `opened` blocks."""

    mean: Tensor
    std: Tensor

    def __init__(self, vit: Vit, opened: int) -> None:
        super().__init__()
        self.conv1, self.ln_pre = vit.conv1, vit.ln_pre
        self.class_embedding, self.positional_embedding = vit.class_embedding, vit.positional_embedding
        self.blocks = vit.blocks[: vit.shape.depth - opened]
        for name, values in (("mean", vit.shape.mean), ("std", vit.shape.std)):
            self.register_buffer(name, torch.tensor(values, device=vit.proj.device).view(3, 1, 1), persistent=False)

    def forward(self, pixels: Tensor, patches: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        """Pixels are (batch, 3, 224, 224), from 0 to 1. With `patches`, only those pass through the blocks."""
        x = self.conv1((pixels - self.mean) / self.std)  # (batch, 768, 14, 14): a token for each patch
        x = x.flatten(2).transpose(1, 2).float()  # (batch, 196, 768)
        cls = self.class_embedding.expand(x.shape[0], 1, -1)  # a token that stands for the whole picture
        x = torch.cat([cls, x], dim=1) + self.positional_embedding  # (batch, 197, 768)
        if patches is not None:
            x = keep_patches(x, patches)
        x = self.ln_pre(x)
        for block in self.blocks:
            x = block(x, bias=bias)
        return x


class Tail(nn.Module):
    """The last blocks and the final norm: tokens in, the CLS vector out."""

    def __init__(self, blocks: nn.ModuleList, norm: nn.LayerNorm) -> None:
        super().__init__()
        self.blocks, self.norm = blocks, norm

    def forward(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        for block in self.blocks:
            x = block(x, cls_only=block is self.blocks[-1], bias=bias)  # nothing reads the last block's patches
        return self.norm(x[:, 0]).float()


def keep_patches(tokens: Tensor, patches: Tensor) -> Tensor:
    """CLS and the given (batch, kept) patches of each photo: (batch, 1 + kept, width)."""
    photos = torch.arange(len(tokens), device=tokens.device)[:, None]
    return tokens[photos, F.pad(patches + 1, (1, 0))]
