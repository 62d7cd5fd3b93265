import csv
import io
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from PIL import Image

from countrysense.data import demo

ROOT = Path(__file__).parents[1]
scene = cache(demo.draw)


def saved(image, kind="JPEG", **options):
    image.save(buffer := io.BytesIO(), kind, **{"quality": 92} | options)
    return buffer.getvalue()


def put(path, data):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else saved(data))
    return path


def save_scenes(folder, land, seeds):
    for seed in seeds:
        put(Path(folder, f"{seed:02}.jpg"), scene(land, seed))


def rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def difference(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


def snapshot(folder):
    return {str(p.relative_to(folder)): p.stat().st_mtime_ns for p in Path(folder).rglob("*") if p.is_file()}


def flags(settings):
    return [settings["source"], *(f"--{k.replace('_', '-')}={v}" for k, v in settings.items() if k != "source")]


def start(*arguments, module="countrysense", encoding=None, **environment):
    command = [sys.executable, *(["-m", module] if module else []), *map(str, arguments)]
    env = os.environ | {"PYTHONPATH": str(ROOT)} | {name: str(value) for name, value in environment.items()}
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, encoding=encoding, env=env
    )


def run(*arguments, status=0, **options):
    process = start(*arguments, **options)
    out, err = process.communicate(timeout=600)
    assert process.returncode == status, err
    assert "Traceback" not in err, err
    return out, err


def weights(work, preset="fast", folder="model"):
    import safetensors.torch

    (path,) = Path(work, preset, folder).glob("weights-*.safetensors")
    return safetensors.torch.load(path.read_bytes())


def stop_at_checkpoint(monkeypatch, step):
    from countrysense.runtime.checkpoints import Checkpoints

    def save_and_stop(self, state, save=Checkpoints.save):
        save(self, state)
        if state["step"] == step:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save", save_and_stop)


def with_gps(image, latitude, longitude, kind="JPEG"):
    exif, gps = Image.Exif(), {}
    for tag, value, sides in ((2, latitude, "NS"), (4, longitude, "EW")):
        minutes, seconds = divmod(abs(value) * 3600, 60)
        gps[tag - 1], gps[tag] = sides[value < 0], (minutes // 60, minutes % 60, round(seconds, 3))
    exif[0x8825] = gps
    return saved(image, kind, exif=exif.tobytes())


@contextmanager
def serve(answer, port=0):
    """A loopback server. `answer(request)` gives the status, the body and more headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body, headers = answer(self)
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
