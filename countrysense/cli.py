"""The countrysense command. Its flags are the fields of Config."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

from .config import NAMED_SOURCES, SETTINGS, Config
from .console import UserError, did_you_mean, say

STAGES = {
    "download": "fetch the photos and read each one once",
    "clean": "drop bad photos, copies and small countries",
    "split": "split into training, validation and test",
    "probe": "phase 1: train the head",
    "finetune": "phase 2: train the last blocks too",
    "evaluate": "score the model and write the report",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def parser() -> Parser:
    top = Parser(prog="countrysense", description="Tells which country a street photo was taken in.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command, text in {"run": "all six stages", **STAGES}.items():
        sub = commands.add_parser(command, help=text, description=text.capitalize() + ".", allow_abbrev=False)
        sub.add_argument("source", nargs="?", metavar="SOURCE", help=SETTINGS["source"].metadata["help"])
        if command == "evaluate":
            sub.add_argument("--on", metavar="FOLDER", help="score on these photos instead of the test split")
        groups: dict[str, Any] = {}
        for name, spec in list(SETTINGS.items())[1:]:
            stage, kind, choices = spec.metadata["stage"], type(spec.default), spec.metadata["choices"]
            options: Any = {
                bool: {"action": argparse.BooleanOptionalAction},
                tuple: {"nargs": "*", "metavar": "NAME"},
            }.get(kind, {"type": kind, "metavar": "|".join(choices) or ("TEXT" if kind is str else "N")})
            default = f" ({spec.default})" if spec.default not in ("", ()) else ""
            early = stage in ("run", "download", "clean") or command not in ("download", "clean")
            groups[stage] = groups.get(stage) or sub.add_argument_group(f"{stage} settings")
            text = spec.metadata["help"] + default if early else argparse.SUPPRESS
            groups[stage].add_argument(f"--{name.replace('_', '-')}", help=text, **options)
    sub = commands.add_parser("predict", help="name the country of photos", allow_abbrev=False)
    sub.add_argument("photos", nargs="+", metavar="PHOTO_OR_FOLDER")
    sub.add_argument("--model", metavar="DIR", help="a model or work folder (the default work folder, else zero-shot)")
    sub.add_argument("--json", action="store_true", help="print one JSON object a line")
    sub.add_argument(
        "--error-budget", type=float, default=Config.error_budget, help="share of answers that may be wrong (0.1)"
    )
    sub.add_argument("--explain", metavar="DIR", type=os.path.expanduser, help="save each photo's evidence here")
    sub.add_argument("--lang", choices=("en", "et"), default="en", help="the language of answers (en)")
    sub.add_argument("--precision", default=Config.precision, help=SETTINGS["precision"].metadata["help"])
    return top


def run_stages(command: str, on: str | None = None, **settings: Any) -> None:
    from . import stages

    *_, last = settings["keep_countries"] or [""]
    if settings["source"] is None and (last in NAMED_SOURCES or os.path.isdir(last)):
        from .data.countries import code_of

        if not code_of(last):
            raise UserError(f"--keep-countries took {last!r} for a country. Put the source before that flag.")

    def lead() -> None:
        for summary in stages.run(Config(**settings), list(STAGES)[1:] if command == "run" else [command], on):
            print(summary, end="\n\n", flush=True)

    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return lead()
    from .model.phase import together

    together(lead)


def predict(photos: list[str], model: str | None, explain: str | None, precision: str, **options: Any) -> None:
    from .predictor import load
    from .workdir import key_of, write

    as_json, read, width = options.pop("json"), 0, 0
    for result in load(model, precision).stream(photos, explain=bool(explain), **options):
        read, width = read + ("error" not in result), max(width, len(result.path))
        if explain and result.figure:  # the digest keeps a/1.jpg and b/1.jpg apart
            result["figure"] = os.path.join(explain, f"{Path(result.path).stem[:50]}-{key_of(result.path)[:6]}.png")
            write(Path(result["figure"]), result.figure)
        line = f"{result.path:<{width}}  {result.verdict:<44}  {result.ranking}".rstrip()
        print(json.dumps(result) if as_json else "".join(c if c.isprintable() else "?" for c in line), flush=True)
    if not read:
        raise UserError("No photo could be read.")


def main(argv: list[str] | None = None) -> int:
    try:
        parsed, unknown = parser().parse_known_args(argv)
        if unknown:
            flags = [f"--{name.replace('_', '-')}" for name in vars(parsed)]
            raise UserError(f"Unknown argument {unknown[0]!r}.{did_you_mean(unknown[0], flags)}")
        arguments = vars(parsed)
        command = arguments.pop("command")
        if command == "predict":
            predict(**arguments)
        else:
            run_stages(command, **arguments)
    except BrokenPipeError:  # as in `predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        say("Stopped. Run the same command to go on.")
        return 130
    return 0
