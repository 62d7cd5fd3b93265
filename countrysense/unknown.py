"""Which head knows what it doesn't know? A comparison on frozen features. Prediction imports nothing from here."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .console import UserError, progress
from .data.downloads import CREDITS
from .predict import calibration
from .report import plots
from .report.summary import Section, Summary
from .runtime.settings import Config
from .stages import split
from .steps.photos import grouping_features
from .steps.work import opened

ERROR_RATES = (0.01, 0.05)
BASELINE = "softmax"
Answers = tuple[np.ndarray, np.ndarray]  # each photo's guess, and the score that says whether to give it


def fit(net: nn.Module, loss: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor, steps: int = 400) -> nn.Module:
    optimizer = torch.optim.AdamW(net.parameters(), 3e-3, weight_decay=0.3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for rows in torch.randint(len(x), (steps, 256)):
        optimizer.zero_grad()
        loss(net(F.dropout(x[rows], 0.2)), y[rows]).backward()
        optimizer.step()
        schedule.step()
    return net.requires_grad_(False)


def triplet_loss(vectors: Tensor, y: Tensor) -> Tensor:
    """Each photo and a random other of its country, against every photo of another country in the batch."""
    alike, same = F.normalize(vectors) @ F.normalize(vectors).T, y[:, None] == y
    partner = (same * (torch.rand(same.shape) + 1) - torch.eye(len(y))).argmax(1, keepdim=True)
    gaps = F.relu(0.2 + alike - alike.gather(1, partner)) * ~same
    return gaps.sum() / (gaps > 0).sum().clamp(min=1)


def heads(x: Tensor, y: Tensor, asked: Tensor) -> dict[str, Answers]:
    """Train every head on (x, y), and let it answer `asked`."""
    width, classes = x.shape[1], int(y.max()) + 1
    x, asked = ((z - x.mean(0)) / (x.std(0) + 1e-6) for z in (x, asked))

    def softmax(smoothing: float, a: Tensor = x, b: Tensor = asked) -> Tensor:
        return fit(nn.Linear(width, classes), nn.CrossEntropyLoss(label_smoothing=smoothing), a, y)(b)

    def sigmoid(smoothing: float, net: nn.Module, a: Tensor = x, b: Tensor = asked) -> Tensor:
        def loss(logits: Tensor, truth: Tensor) -> Tensor:
            return F.binary_cross_entropy_with_logits(
                logits - np.log(classes - 1), F.one_hot(truth, classes) * (1 - smoothing) + smoothing / classes
            )

        return fit(net, loss, a, y)(b)

    embed = fit(nn.Linear(width, 128), triplet_loss, x, y)
    mlp = nn.Sequential(nn.Linear(128, 1024), nn.ReLU(), nn.Linear(1024, classes))
    smoothed = softmax(0.1)
    outputs = {
        BASELINE: softmax(0).softmax(1),
        "softmax, smoothed": smoothed.softmax(1),
        "sigmoid": sigmoid(0, nn.Linear(width, classes)),
        "sigmoid, smoothed": sigmoid(0.1, nn.Linear(width, classes)),
        "triplet": sigmoid(0.1, mlp, F.normalize(embed(x)) * 8, F.normalize(embed(asked)) * 8),
        "L2 softmax": softmax(0, F.normalize(x) * 16, F.normalize(asked) * 16).softmax(1),
        "top logit": smoothed,
    }
    answers = {name: (out.argmax(1).numpy(), out.amax(1).numpy()) for name, out in outputs.items()}
    guess, known = answers["top logit"][0], F.normalize(x)
    fifth = torch.cat([(part @ known.T).topk(min(5, len(x))).values[:, -1] for part in F.normalize(asked).split(1024)])
    return answers | {
        "top logit over norm": (guess, calibration.top_share(smoothed.numpy())),
        "fifth neighbour": (guess, fifth.numpy()),
    }


def answer(steps: list[Answers], truth: np.ndarray, weight: np.ndarray, val: np.ndarray, rate: float) -> np.ndarray:
    """Each photo's answer, or -1. Thresholds come from `val`; the steps of a cascade share the error rate evenly."""
    given = np.full(len(truth), -1)
    for i, (guess, score) in enumerate(steps, 1):
        spent = weight[val & (given >= 0) & (given != truth)].sum()
        rows = np.flatnonzero(val & (given < 0))
        rows = rows[np.argsort(-score[rows], kind="stable")]
        allowed = rows[spent + np.cumsum(weight[rows] * (guess[rows] != truth[rows])) <= rate * i / len(steps)]
        if len(allowed):
            given = np.where((given < 0) & (score >= score[allowed[-1]]), guess, given)
    return given


def hidden_twice(countries: int) -> int:
    """So many countries are hidden to set thresholds, and as many again to test."""
    return max(1, countries // 6)


def trial(features: np.ndarray, photos: pd.DataFrame, seed: int) -> list[dict[str, object]]:
    names = np.random.default_rng(seed).permutation(sorted(set(photos.country)))
    half = hidden_twice(len(names))
    truth = pd.Index(names[2 * half :]).get_indexer(photos.country)
    train = (truth >= 0) & (photos.split == "train").to_numpy()
    val = np.where(truth >= 0, photos.split == "val", photos.country.isin(names[:half]))[~train]
    x, y, truth = torch.from_numpy(features).float(), torch.from_numpy(truth[train]), truth[~train]
    weight = 0.5 / pd.Series(val).groupby([val, truth >= 0]).transform("size").to_numpy()  # half of each part is unseen
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        found = heads(x[train], y, x[~train])
    methods = {name: [answers] for name, answers in found.items()}
    methods["L2, then sigmoid"] = [found["L2 softmax"], found["sigmoid, smoothed"]]
    methods["L2, then triplet"] = [found["L2 softmax"], found["triplet"]]
    rows: list[dict[str, object]] = []
    for name, steps in methods.items():
        for rate in ERROR_RATES:
            # Methods are compared at one real error, so that threshold is read off the test photos themselves.
            recall = (answer(steps, truth, weight, ~val, rate) == truth)[~val & (truth >= 0)].mean()
            given = answer(steps, truth, weight, val, rate)
            error = weight[~val & (given >= 0) & (given != truth)].sum()
            rows.append({"method": name, "rate": rate, "seed": seed, "recall": recall, "error": error})
    return rows


def compare(cfg: Config | None = None, trials: int = 10) -> Summary:
    with opened(cfg) as work:
        work.will_train = False
        photos = split(work).photos
        features = grouping_features(work, photos)
    if photos.country.nunique() < 4 or trials < 2:
        raise UserError("The comparison needs four countries, so that two can be hidden, and at least two trials.")
    rows = pd.DataFrame(
        [row for seed in progress(range(trials), "Hiding countries") for row in trial(features, photos, seed)]
    )
    table, recalls, margins = (pd.DataFrame(index=rows.method.unique()) for _ in range(3))
    for rate, part in rows.groupby("rate"):
        recall, error = (100 * part.pivot(index="seed", columns="method", values=name) for name in ("recall", "error"))
        gain, at = recall.sub(recall[BASELINE], axis=0), f"{rate:.0%} error"
        recalls[at], margins[at] = recall.mean(), 2 * gain.sem()
        table[f"recall at {rate:.0%}"] = recall.mean().map("{:.1f}".format)
        table[f"gain at {rate:.0%}"] = gain.mean().map("{:+.1f}".format) + margins[at].map(" ± {:.1f}".format)
        table[f"error, aiming at {rate:.0%}"] = error.mean().map("{:.1f}".format)
    total = photos.country.nunique()
    lines = [
        f"In each of {trials} trials, {2 * hidden_twice(total)} of the {total} countries are hidden from training. The "
        "figures are means, in percent. Recall is at exactly the named error, with hidden countries weighted to be "
        "half of the photos. Gain is over plain softmax, with two standard errors.",
        "In use, a threshold must be set beforehand. The error columns show what one that was set on validation "
        "photos, and on other hidden countries, really gave.",
        CREDITS["demo"] if work.cfg.source == "demo" else "",
    ]
    text = "A method whose whisker crosses the dashed line may be no better or worse than softmax."
    sections = [Section("Recall", text, picture=lambda: plots.recall_bars(recalls, margins))]
    verdict = conclusion(recalls, margins)
    sections.append(Section("The answer", verdict))
    title = "Which head knows what it doesn't know?"
    return Summary(title, lines, table.reset_index(names="method"), sections, metrics={"conclusion": verdict})


def conclusion(recalls: pd.DataFrame, margins: pd.DataFrame) -> str:
    """Twenty comparisons give a gain of two standard errors by luck. So a clear one takes three, and a whole point."""
    gains = recalls - recalls.loc[BASELINE]
    clear = gains.where((gains > 1.5 * margins) & (gains >= 1)).stack().dropna()
    method, at = (clear if len(clear) else gains.drop(BASELINE).stack()).idxmax()
    figure = f"{gains.at[method, at]:+.1f} ± {margins.at[method, at]:.1f} points of recall at {at}"
    if len(clear):
        return f"On these photos, “{method}” knows best what it doesn't know: it beats plain softmax by {figure}."
    return f"On these photos, no head clearly beats plain softmax: the nearest is “{method}”, with {figure}."
