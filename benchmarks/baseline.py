"""The textbook recipe, written plainly: stock open_clip, ImageFolder, two loader workers and AMP.

`benchmarks.training` runs it. ROOT holds train/, val/ and test/. It gets the same number format as `fast`.
"""

import argparse
import math
from itertools import islice
from pathlib import Path

import open_clip
import torch
from torch import nn
from torch.utils.data import DataLoader, WeightedRandomSampler
from torchvision import datasets, transforms

from countrysense.runtime.hardware import Hardware

from .meter import Meter


def main(root: Path, share: float, precision: str, score: str | None, count: bool) -> None:
    torch.manual_seed(0)
    hardware, meter = Hardware(precision), Meter(count)
    clip, _, plain = open_clip.create_model_and_transforms("ViT-B-16-quickgelu", pretrained="openai")
    crop = transforms.RandomResizedCrop(224, (0.5, 1), interpolation=transforms.InterpolationMode.BICUBIC)
    augment = transforms.Compose([crop, transforms.ColorJitter(0.1, 0.1, 0.1), *plain.transforms[-2:]])
    train = datasets.ImageFolder(root / "train", augment)
    weights = 1 / torch.bincount(torch.tensor(train.targets))[train.targets]
    loader = DataLoader(train, 64, sampler=WeightedRandomSampler(weights.tolist(), len(train)), num_workers=2)
    visual, head = clip.visual.requires_grad_(False), nn.Linear(768, len(train.classes))
    visual.proj = None
    model = nn.Sequential(visual, nn.Dropout(0.2), head).to(hardware.device)

    @torch.no_grad()
    def right(part: str) -> list[bool]:
        model.eval()
        photos, hits = datasets.ImageFolder(root / part, plain), []
        known = torch.tensor([train.class_to_idx[name] for name in photos.classes])
        for x, y in DataLoader(photos, 64, num_workers=2):
            with hardware.autocast():
                hits += (model(x.to(hardware.device)).argmax(1).cpu() == known[y]).tolist()
        return hits

    if score:  # apart from the timed run
        model.load_state_dict(torch.load(root / "best.pt"))
        return meter.report(right=right(score))

    scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.dtype == torch.float16)
    opened, best = nn.ModuleList([*visual.transformer.resblocks[-4:], visual.ln_post]), -1
    for phase, epochs in (("probe", 3), ("finetune", 8)):
        groups = [{"params": head.parameters(), "lr": 1e-3 if phase == "probe" else 1e-4}]
        if phase == "finetune":
            groups.append({"params": opened.requires_grad_(True).parameters(), "lr": 2e-5})
        optimizer = torch.optim.AdamW(groups, weight_decay=0.01)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(loader))
        rounds = math.ceil(share * epochs)
        steps = math.ceil(share * epochs * len(loader) / rounds)
        for _ in range(rounds):
            with meter.stage(phase, epochs * len(loader) / (rounds * steps)):
                model.train()
                for x, y in islice(loader, steps):
                    with hardware.autocast():
                        logits = model(x.to(hardware.device))
                        loss = nn.functional.cross_entropy(logits, y.to(hardware.device), label_smoothing=0.1)
                    optimizer.zero_grad()
                    scaler.scale(loss).backward()
                    scaler.unscale_(optimizer)
                    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                    scaler.step(optimizer)
                    scaler.update()
                    if phase == "finetune":
                        schedule.step()
            with meter.stage(phase, epochs / rounds):
                if (hits := sum(right("val"))) > best:
                    best = hits
                    torch.save(model.state_dict(), root / "best.pt")
    with meter.stage("evaluate"):
        model.load_state_dict(torch.load(root / "best.pt"))
        test = right("test")
    meter.report(top1=sum(test) / len(test) if share == 1 else None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--share", type=float, default=1)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--score", help="only score the trained model, on this folder under ROOT")
    parser.add_argument("--count", action="store_true", help="count operations, which slows the run")
    main(**vars(parser.parse_args()))
