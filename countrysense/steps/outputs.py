"""What a model makes of stored photos. The rows are saved as they come, and never computed twice."""

from pathlib import Path

import safetensors.numpy

from ..data.thumbs import Thumbs
from ..predict.decide import Outputs
from ..predict.model import Model
from ..runtime.store import Store
from ..train.frozen import sweep


def outputs_of(model: Model, work: Path, ids: list[str], label: str) -> Outputs:
    with Store(work / "outputs" / f"{Path(model.info.weights).stem}-{model.info.views}") as store:
        missing = [row for row, name in enumerate(ids) if name not in store]
        if missing:
            thumbs, cut = Thumbs.for_input(work, model.size), (model.info.views, model.size)
            for chunk, squares, counts in sweep(thumbs, ids, missing, cut, model.hardware, label):
                outputs = model.averaged(squares.numpy(), counts)
                rows = (safetensors.numpy.save(outputs.rows([i])._asdict()) for i in range(len(chunk)))
                store.add((name, row, None) for name, row in zip(chunk, rows, strict=True))
    return Outputs.join(Outputs(**safetensors.numpy.load(data)) for data in store.get(ids))
