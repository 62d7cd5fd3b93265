"""A loaded model in PyTorch: the predictor, with its network, pixels and features open to the user."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from ..console import UserError
from ..model import backbone, views, zeroshot
from ..model.labels import Labels
from ..model.network import Network
from ..model.vit import Vit
from ..runtime import files, fingerprint
from ..runtime.hardware import Hardware
from ..train.frozen import to_pixels
from . import folder as model_folder
from .decide import Decision, Judge, Outputs
from .folder import ModelInfo
from .prediction import Prediction
from .predictor import Photo, Photos, Predictor, Read

if TYPE_CHECKING:
    from .evidence import TrainingPhotos


class ZeroShotNetwork(nn.Module):
    """From pixels to the logits of all the world's countries, by CLIP's own match of pictures and text."""

    world: Tensor
    prior: Tensor

    def __init__(self, vit: Vit, zero_shot: zeroshot.ZeroShot) -> None:
        super().__init__()
        self.vit = vit
        self.register_buffer("world", torch.tensor(zero_shot.world, device=vit.proj.device))
        self.register_buffer("prior", torch.tensor(zero_shot.prior, device=vit.proj.device))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.from_features(self.vit(pixels))

    def from_features(self, features: Tensor) -> Tensor:
        return zeroshot.SCALE * F.normalize(features @ self.vit.proj) @ self.world.T + self.prior


class Model(Predictor):
    """Without `weights` it is the zero-shot model."""

    def __init__(
        self, info: ModelInfo, weights: dict[str, Tensor] | None, hardware: Hardware, folder: Path | None = None
    ) -> None:
        self.hardware, self.vit = hardware, backbone.load(info.backbone, hardware.device)
        projection = self.vit.proj.cpu().numpy()
        zero_shot = zeroshot.ZeroShot.from_prompts(
            projection, lambda texts: backbone.text_features(info.backbone, texts)
        )
        super().__init__(info, zero_shot, self.vit.shape.size, folder)
        self.network: Network | ZeroShotNetwork = ZeroShotNetwork(self.vit, zero_shot)
        if weights is not None:
            self.network = Network(self.vit, info.blocks, info.labels, info.about["settings"]["dropout"])
            self.network.load_state_dict(weights, strict=False)
        self.network.eval()
        self._as_loaded = self._state()
        self._training_photos: TrainingPhotos | None = None

    @classmethod
    def untrained(cls, name: str, hardware: Hardware) -> "Model":
        return cls(ModelInfo(name, views=2, blocks=1, judge=Judge(Labels([], []))), None, hardware)

    @classmethod
    def load(cls, folder: Path, hardware: Hardware) -> "Model":
        info = model_folder.read(folder)
        if info.about["fingerprint"] != fingerprint.of_backbone(info.backbone):
            raise UserError(f"The backbone that this model was trained on, {info.backbone}, is gone or has changed.")
        return cls(info, safetensors.torch.load(files.read(folder / info.weights)), hardware, folder)

    def pixels(self, photo: Photo) -> Tensor:
        """(views, 3, size, size), from 0 to 1, on the network's device."""
        images = self._images(photo)
        if len(images) != 1:
            raise UserError("pixels takes one photo. For a batch, join those of several with torch.cat.")
        squares, _ = views.squares(images, self.info.views, self.size)
        return to_pixels(torch.from_numpy(squares).to(self.hardware.device)).contiguous()

    @torch.no_grad()
    def features(self, photos: Photos, frozen: bool = False) -> np.ndarray:
        """A row for each photo: what the head gets or, with `frozen`, what pretrained CLIP makes of it."""
        tail = self.vit.tail(self.info.blocks)
        if isinstance(self.network, Network) and not frozen:
            tail = self.network.tail
        rows = [np.empty((0, self.vit.shape.width), np.float32)]
        for chunk in self.read_chunks(photos):
            squares, counts = views.squares(map(Read.whole, chunk), self.info.views, self.size)
            with self.hardware.autocast():
                of_views = torch.cat([tail(tokens) for tokens in self._tokens(squares)])
            rows.append(views.average(of_views.cpu().numpy(), counts))
        return np.concatenate(rows)

    def _images(self, photos: Photos) -> list[Image.Image]:
        return [one.whole() for chunk in self.read_chunks(photos) for one in chunk]

    def _tokens(self, squares: np.ndarray) -> Iterator[Tensor]:
        trunk, device = self.vit.trunk(self.info.blocks), self.hardware.device
        at_once = 8 if device.type == "cpu" else self.hardware.most_views  # larger tensors cost a CPU page faults
        for part in torch.from_numpy(squares).to(device).split(at_once):
            yield trunk(to_pixels(part))

    @torch.no_grad()
    def run(self, squares: np.ndarray) -> Outputs:
        """The pretrained and the trained model share the frozen blocks, so both cost little more than one."""
        pretrained, features, logits = self.vit.tail(self.info.blocks), [], []
        with self.hardware.autocast():
            for tokens in self._tokens(squares):
                features.append(pretrained(tokens))
                if isinstance(self.network, Network):
                    logits.append(self.network.from_tokens(tokens, dropout_mask=tokens.new_ones(1)))
                else:
                    logits.append(tokens.new_empty(len(tokens), 0))
        return Outputs(torch.cat(features).cpu().numpy(), torch.cat(logits).cpu().numpy())

    def _state(self) -> list[tuple[int, int]]:
        """torch counts the changes to each tensor."""
        return [(id(parameter), parameter._version) for parameter in self.network.parameters()]

    def decide(
        self, outputs: Outputs, budget: float, only: Sequence[str], distance: np.ndarray | None = None
    ) -> list[Decision]:
        decisions = super().decide(outputs, budget, only, distance)
        if self._state() != self._as_loaded:
            self.say_once("The network has been changed since it was calibrated, so no answer is certified.")
            for decision in decisions:
                decision.withdraw()
        return decisions

    def evidence(self, image: Image.Image, outputs: Outputs, decision: Decision, result: Prediction) -> bytes:
        from . import evidence

        if self.is_public:
            return evidence.figure(self, image, decision, result, [])
        if self._training_photos is None:
            self._training_photos = evidence.TrainingPhotos(self)
        return evidence.figure(self, image, decision, result, self._training_photos.nearest(image, outputs))
