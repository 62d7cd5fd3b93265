"""The linear probe: one linear layer on frozen features. That is a convex problem, so L-BFGS can solve it."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import Settings
from ..model.labels import Labels
from ..predict.calibration import validation_scores
from .loss import Loss

PART = 8192  # photos at a time, so that memory does not grow with the data
PENALTIES = (0.1, 0.03, 0.01, 0.003, 0.001, 0.0003)  # for the best probe to choose from
Head = dict[str, np.ndarray]  # a linear layer's `weight` and `bias`


def fit_probe(features: np.ndarray, truth: np.ndarray, labels: Labels, cfg: Settings, device: torch.device) -> Head:
    """Logistic regression on standardised features. `truth` is what `labels.of` gives."""
    parts = torch.from_numpy(features).to(device).split(PART)  # float16, widened a part at a time
    truths = torch.from_numpy(truth).to(device).split(PART)
    mean = torch.stack([part.float().sum(0) for part in parts]).sum(0) / len(features)
    variance = torch.stack([(part - mean).square().sum(0) for part in parts]).sum(0) / len(features)
    scale = (variance + 1e-8).rsqrt()

    head = nn.Linear(features.shape[1], len(labels), device=device)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    loss = Loss(labels, truth[:, 0], cfg, device)
    solver = torch.optim.LBFGS(head.parameters(), max_iter=100, history_size=20, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        solver.zero_grad()
        total = cfg.probe_penalty * head.weight.square().sum()
        total.backward()
        for part, own in zip(parts, truths, strict=True):
            targets = F.one_hot(own[:, 0], len(labels.countries)).float()
            share = loss(head((part - mean) * scale), targets, own[:, 1]) * len(part) / len(features)
            share.backward()
            total = total.detach() + share.detach()
        return total

    solver.step(objective)
    weight = head.weight.detach() * scale  # fold the standardisation into the layer
    bias = head.bias.detach() - weight @ mean
    return {"weight": weight.cpu().numpy(), "bias": bias.cpu().numpy()}


def logits_of(head: Head, features: np.ndarray) -> np.ndarray:
    return features.astype(np.float32) @ head["weight"].T + head["bias"]


def best_probe(
    train: tuple[np.ndarray, np.ndarray],
    tune: tuple[np.ndarray, np.ndarray],
    labels: Labels,
    cfg: Settings,
    device: torch.device,
) -> tuple[Head, dict[str, float]]:
    """The rival that fine-tuning has to beat, and its validation scores. Both parts are (features, truth).

    Phase 1 is held back on purpose. Here the penalty is loosened for as long as validation improves.
    """
    best: tuple[Head, dict[str, float]] | None = None
    for penalty in PENALTIES:
        head = fit_probe(*train, labels, replace(cfg, probe_penalty=penalty), device)
        scores = validation_scores(logits_of(head, tune[0])[:, : labels.kept], tune[1][:, 0])
        if best and scores["val_brier"] >= best[1]["val_brier"]:
            break
        best = head, scores | {"penalty": penalty}
    assert best
    return best
