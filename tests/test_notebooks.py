"""Every notebook in a real kernel. For Colab, a stand-in for `google.colab` is the only fake: pip is real."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nbclient
import nbformat
import pytest
from helpers import ROOT

import countrysense as cs
from countrysense import notebook
from countrysense.runtime.hardware import gpu_works

pytestmark = pytest.mark.slow
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
COLAB = """
import os, pathlib, sys, sysconfig, types, venv
def mount(path):
    if {declined}:
        raise RuntimeError("credential propagation was unsuccessful")
    os.path.exists(path) or os.symlink({drive!r}, path)
colab = sys.modules["google.colab"] = types.ModuleType("google.colab")
colab.drive = types.SimpleNamespace(mount=mount, flush_and_unmount=lambda timeout_ms: print("flushed"))
colab.files = types.SimpleNamespace(upload=lambda: {{name: pathlib.Path(name).read_bytes() for name in {uploads!r}}})
# pip installs into an environment of this runtime's own, which sees the dependencies in ours.
venv.create("env", symlinks=True)
(site,) = pathlib.Path.cwd().glob("env/lib/*/site-packages")
(site / "ours.pth").write_text(sysconfig.get_path("purelib"))
sys.executable = os.path.abspath("env/bin/python")
sys.path.insert(0, str(site))
"""


def execute(name, folder, before="", cells=None, **form):
    """Runs the exercise's solution too."""
    book = nbformat.read(next(path for path in NOTEBOOKS if path.name.startswith(name)), 4)
    book.cells = book.cells[:cells]
    for cell in book.cells:
        if solution := re.search(r"Show a solution.*?```python\n(.*?)```", cell.source, re.DOTALL):
            cell.update(nbformat.v4.new_code_cell(solution[1]))
        for field, value in form.items():
            cell.source = re.sub(rf"(?m)^{field} = .*?(?=  # @param)", lambda _: f"{field} = {value!r}", cell.source)  # noqa: B023
    book.cells = [nbformat.v4.new_code_cell(before), *book.cells, nbformat.v4.new_code_cell("print(cs.__file__)")]
    Path(folder).mkdir(exist_ok=True)
    nbclient.NotebookClient(book, timeout=600, resources={"metadata": {"path": str(folder)}}).execute()
    outputs = [output for cell in book.cells for output in cell.get("outputs", [])]
    shown = [f"{kind}: {content}" for output in outputs for kind, content in output.get("data", {}).items()]
    return "\n".join([output.get("text", "") for output in outputs] + shown)


def more(quick):
    return ", ".join(f"{name}={value!r}" for name, value in quick.items() if name not in ("source", "device"))


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A fresh git repository of the package."""
    folder = tmp_path_factory.mktemp("copy") / "countrysense-main"
    shutil.copytree(ROOT / "countrysense", folder / "countrysense", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "requirements.txt", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.org commit -qm copy"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True)
    return folder


def test_they_have_no_outputs_and_share_their_first_cell():
    code = [[cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"] for path in NOTEBOOKS]
    assert len(code) == 11
    assert len({cells[0].source for cells in code}) == 1
    assert not any(cell.outputs or cell.execution_count for cells in code for cell in cells)


def test_01_to_10_in_order_with_settings_typed_once(quick, tmp_path):
    shown_by = {}
    for path in NOTEBOOKS[1:]:
        form = {"source": quick["source"], "preset": "classic", "more": more(quick) + ", epochs=2, min_region_images=9"}
        own = {"01": form, "10": {"backbone": quick["backbone"]}}.get(path.name[:2], {})
        shown = shown_by[path.name[:2]] = execute(path.name, tmp_path, **own)
        assert "? False" not in shown, path.name
        assert "data:image/" in shown or "image/png" in shown, path.name
        will_train = path.name[:2] in ("03", "04", "05", "09")
        assert ("Change runtime type" in shown) == (will_train and not gpu_works()), path.name
        assert "preset='classic'" in shown
    assert [shown_by[number].count("? True") for number in ("01", "03", "04")] == [1, 1, 2]
    assert len(re.findall(r"by hand: (\S+)\\nthe package: \1\b", shown_by["02"].replace("\n", "\\n"))) >= 3
    assert len(re.findall(r"by hand (\S+%), the package \1", shown_by["06"])) == 2
    by_hand, packages = re.search(r"by hand ([\d.]+), the package ([\d.]+)", shown_by["06"]).groups()
    assert float(by_hand) == pytest.approx(float(packages), abs=0.021)
    assert shown_by["05"].count("<mark>") == 7
    assert "plain softmax" in shown_by["07"]
    assert "'region': 'Hills'" in shown_by["09"]
    assert "teacher=" in shown_by["10"]
    assert [path.name for path in Path("countrysense-work/classic").glob("model*")] == ["model"]
    assert not (tmp_path / "countrysense-work/fast").exists()
    assert not cs.Config(work="countrysense-work").regions
    assert not json.loads(Path("countrysense-work/classic/metrics.json").read_bytes())["settings"]["regions"]


def test_on_colab_the_zip_is_asked_for_once_and_drive_carries_the_work(checkout, quick, tmp_path):
    archive, drive = shutil.make_archive("upload", "zip", checkout.parent), tmp_path / "google"
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr("__MACOSX/countrysense-main/._pyproject.toml", "as Finder adds")
    (drive / "MyDrive").mkdir(parents=True)
    shutil.copytree(quick["source"], "photos")
    shutil.make_archive(str(drive / "MyDrive/countrysense-work"), "zip", "photos")  # no copy of the package
    colab = COLAB.format(declined=False, drive=str(drive), uploads=[os.path.abspath(archive)])
    shown = execute("01", "runtime1", colab, source=str(tmp_path / "photos"), more=more(quick))
    assert "Upload CountrySense" in shown
    shutil.rmtree("runtime1")
    shutil.rmtree("photos")
    (edited,) = drive.glob("MyDrive/CountrySense/code-*/countrysense/config.py")
    edited.write_text(edited.read_text() + 'print("my edit")\n')
    shown = execute("00", "runtime2", COLAB.format(declined=False, drive=str(drive), uploads=[]))
    assert "my edit" in shown
    assert "flushed\nEverything is saved" in shown
    assert (drive / "MyDrive/CountrySense/countrysense-work/fast/report.html").exists()


def test_in_jupyter_a_field_takes_quotes_and_a_windows_path():
    book = nbformat.read(NOTEBOOKS[1], 4)
    typed = (
        'more = "backbone="ViT-B-32""  # @param {type:"string"}\nsource = "C:\\Users\\new"  # @param {type:"string"}'
    )
    book.cells = [book.cells[1], nbformat.v4.new_code_cell(typed + "\nprint(more, source)")]
    nbclient.NotebookClient(book, timeout=600).execute()
    assert book.cells[1].outputs[0].text == 'backbone="ViT-B-32" C:\\Users\\new\n'


def test_a_failed_mount_stops_with_its_cause_and_the_remedy():
    with pytest.raises(nbclient.exceptions.CellExecutionError, match="propagation was unsuccessful.*tick every box"):
        execute("00", "runtime", COLAB.format(declined=True, drive="", uploads=[]))


def test_on_colab_without_drive_from_a_git_url(checkout, quick):
    colab = COLAB.format(declined=True, drive="", uploads=[])
    shown = execute("00", "runtime", colab, package=checkout.as_uri(), use_drive=False, source="demo", more=more(quick))
    assert "No Drive" in shown
    assert "drawn scenes" in shown
    assert re.search(r"runtime/code-\w+/countrysense/__init__.py", shown)
    assert Path("runtime/countrysense-demo/fast/metrics.json").exists()


def test_a_bare_name_is_never_looked_up_in_an_index():
    with pytest.raises(nbclient.exceptions.CellExecutionError, match="No copy of CountrySense"):
        colab = COLAB.format(declined=True, drive="", uploads=[])
        execute("01", "runtime", colab, package="countrysense", use_drive=False)


def test_a_built_wheel_runs_the_main_job(checkout, tiny):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", "dist", checkout], check=True, capture_output=True)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", "site", *Path("dist").iterdir()], check=True
    )
    command = ["site/bin/countrysense", "run", "demo", "--backbone", tiny, "--group-backbone", tiny]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": "site", "PYTHONVERBOSE": "1"}, capture_output=True, text=True
    )
    assert "drawn scenes" in done.stdout
    assert "site/countrysense/stages.py" in done.stderr
    assert Path("countrysense-demo/fast/report.html").exists()


def test_forms_remember_the_work_folder_and_explain_a_typo(tmp_path):
    cs.download(notebook.settings(tmp_path, source="demo"))
    assert notebook.settings(tmp_path, source="").work == str(tmp_path / "countrysense-demo")
    assert notebook.settings(tmp_path, source="kaggle").work == str(tmp_path / "countrysense-work")
    with pytest.raises(cs.UserError, match="There is no work in"):
        notebook.settings(tmp_path, work="countrysense-dmeo")
    assert notebook.settings(tmp_path).work == str(tmp_path / "countrysense-work")  # the typo is not remembered
    with pytest.raises(cs.UserError, match="Write more settings as"):
        notebook.settings(tmp_path, more="epochs 2")


def test_forms_take_paths_and_countries_as_people_type_them(scenes, tmp_path):
    shutil.copytree(scenes, tmp_path / "home/my photos")
    for typed, count in (("malta, AD,", 2), ("", 2), ("None", 0)):
        cfg = notebook.settings(tmp_path / "home", '"my work"', source=" 'my photos' ", keep_countries=typed)
        assert cs.clean(cfg).photos.query("reason == ''").country.nunique() == count
    assert cfg.work == str(tmp_path / "home/my work")
