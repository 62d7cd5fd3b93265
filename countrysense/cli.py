"""The countrysense command. Its flags are the fields of Config."""

import argparse
import io
import json
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

from . import console
from .config import NAMED_SOURCES, SETTINGS
from .console import UserError, did_you_mean, one_line, say
from .runtime.settings import Config

COMMANDS = {
    "run": "all six stages",
    "download": "fetch the photos and read each one once",
    "clean": "drop bad photos, copies and small countries",
    "split": "split into training, validation and test",
    "probe": "phase 1: train the head",
    "finetune": "phase 2: train the last blocks too",
    "evaluate": "score the model and write the report",
}
MODEL = "a model folder, a work folder or an ONNX file (the default work folder, else zero-shot)"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def add_setting(group: Any, name: str, hidden: bool = False, **options: Any) -> None:
    default, facts = SETTINGS[name].default, SETTINGS[name].metadata
    if isinstance(default, bool):
        options["action"] = argparse.BooleanOptionalAction
    elif isinstance(default, tuple):
        options |= {"nargs": "*", "metavar": "NAME"}
    else:
        options["type"] = type(default)
        options["metavar"] = "|".join(facts["choices"]) or ("TEXT" if isinstance(default, str) else "N")
    text = facts["help"] if default in ("", ()) else f"{facts['help']} ({default})"
    group.add_argument(f"--{name.replace('_', '-')}", help=argparse.SUPPRESS if hidden else text, **options)


def parser() -> Parser:
    top = Parser(prog="countrysense", description="Tells which country a street photo was taken in.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=f"{text.capitalize()}.", allow_abbrev=False)

    for name, text in COMMANDS.items():
        sub = command(name, text)
        sub.add_argument("source", nargs="?", metavar="SOURCE", help=SETTINGS["source"].metadata["help"])
        if name in ("run", "probe", "finetune"):
            sub.add_argument("--force", action="store_true", help="train again, although nothing seems to have changed")
        if name == "evaluate":
            sub.add_argument("--on", metavar="SOURCE", help="score on these photos instead of the test split")
            sub.add_argument("--model", metavar="DIR", help="score this model instead of the work folder's")
        groups: dict[str, Any] = {}
        for setting in list(SETTINGS)[1:]:
            stage = SETTINGS[setting].metadata["stage"]
            if stage not in groups:
                groups[stage] = sub.add_argument_group(f"{stage} settings")
            is_later = name in ("download", "clean") and stage not in ("run", "download", "clean")
            add_setting(groups[stage], setting, hidden=is_later)

    sub = command("compare", "show every model of a work folder side by side")
    for setting in ("work", "device", "precision"):
        add_setting(sub, setting)

    sub = command("predict", "name the country of photos")
    sub.add_argument("photos", nargs="+", metavar="PHOTO_OR_FOLDER")
    sub.add_argument("--model", metavar="DIR", help=MODEL)
    sub.add_argument("--together", action="store_true", help="the photos are views of one spot, and get one guess")
    sub.add_argument("--only", nargs="+", default=(), metavar="COUNTRY", help="guess among these countries")
    sub.add_argument("--signs", action="store_true", help="read the text in each photo, and use it as a clue")
    sub.add_argument("--json", action="store_true", help="print one JSON object a line")
    sub.add_argument("--csv", metavar="FILE", type=os.path.expanduser, help="also write the results as a table")
    sub.add_argument("--explain", metavar="DIR", type=os.path.expanduser, help="save each photo's evidence here")
    sub.add_argument("--lang", choices=("en", "et"), default="en", help="the language of answers (en)")
    for setting in ("error_budget", "device", "precision"):
        add_setting(sub, setting, default=SETTINGS[setting].default)

    sub = command("export", "write a model as one ONNX file")
    sub.add_argument("--model", metavar="DIR", help="a model or work folder (the default work folder)")
    sub.add_argument("--to", metavar="FILE.onnx", required=True, help="a file that is not there yet")

    sub = command("app", "open a page to drop photos on")
    sub.add_argument("--model", metavar="DIR", help=MODEL)
    sub.add_argument("--lang", choices=("en", "et"), default="en", help="the language that it opens in (en)")
    sub.add_argument("--port", type=int, help="on this machine (the first free one from 7860)")
    sub.add_argument("--share", action="store_true", help="also make a public link, which anyone who has it can use")
    return top


def run_stages(command: str, **arguments: Any) -> None:
    from . import stages
    from .data.countries import code_of
    from .steps.work import opened

    options = {name: arguments.pop(name) for name in ("force", "on", "model") if name in arguments}
    for flag in ("keep_countries", "reset"):
        last = (arguments[flag] or [""])[-1]
        is_source = last in NAMED_SOURCES or os.path.exists(last)
        if arguments["source"] is None and is_source and not code_of(last) and last not in SETTINGS:
            raise UserError(f"--{flag.replace('_', '-')} took {last!r} for one of its own. Put the source before it.")
    cfg = Config(**arguments)

    def show(stage: str, summary: Any) -> None:
        if stage != "download":
            print(summary.text(with_settings=stage == "evaluate"), end="\n\n", flush=True)

    def lead() -> None:
        if command != "run":
            print(getattr(stages, command)(cfg, **options), flush=True)
            return
        with opened(cfg, starts=True, show=show) as work:
            stages.finetune(work, **options)
            stages.evaluate(work)

    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        lead()
    else:
        from .train.phase import together

        together(lead, cfg.device)


def predict(photos: list[str], model: str | None, precision: str, device: str, **options: Any) -> None:
    from .loader import load
    from .predict import prediction
    from .runtime import files

    as_json, table, figures = options.pop("json"), options.pop("csv"), options.pop("explain")
    if table:
        prediction.check_is_ours(Path(table))
    results, width = [], 0
    for result in load(model, precision, device).stream(photos, explain=bool(figures), **options):
        if result.figure:  # the digest keeps a/1.jpg and b/1.jpg apart
            name = f"{Path(result.path).stem[:50]}-{files.key_of(result.path)[:6]}.png"
            result["figure"] = os.path.join(figures, name)
            files.write(Path(result["figure"]), result.figure)
            result.figure = None
        results.append(result)
        width = max(width, len(result.path))
        line = f"{result.path:<{width}}  {result.verdict:<44}  {result.details}".rstrip()
        print(json.dumps(result) if as_json else one_line(line), flush=True)
    if all("error" in result for result in results):
        raise UserError("No photo could be read.")
    if table:
        files.write(Path(table), files.to_csv(prediction.table(results)))


def main(argv: list[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # on Windows, a pipe has no Ł
            stream.reconfigure(errors="backslashreplace")
    console.on_command_line = True
    try:
        parsed, unknown = parser().parse_known_args(argv)
        if unknown:
            flags = [f"--{name.replace('_', '-')}" for name in vars(parsed)]
            raise UserError(f"Unknown argument {unknown[0]!r}.{did_you_mean(unknown[0], flags)}")
        arguments = vars(parsed)
        command = arguments.pop("command")
        if command == "predict":
            predict(**arguments)
        elif command == "compare":
            from .steps.comparison import compare

            print(compare(Config(**arguments)))
        elif command == "export":
            from .extras.export import export

            print(export(**arguments))
        elif command == "app":
            from .extras import app

            app.launch(**arguments).block_thread()
        else:
            run_stages(command, **arguments)
    except BrokenPipeError:  # as in `predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UserError, OSError) as error:
        print(f"Error: {console.harmless(str(error))}", file=sys.stderr)
        return 2
    except MemoryError:
        print("Error: The memory is full. Finished work is safe. Close other programs, and run again.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        say("Stopped. Run the same command to go on.")
        return 130
    finally:
        console.on_command_line = False
    return 0
