"""`ckptfix verify OLD NEW SRC DST`, and the part of `fix` that `--verify` adds."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ckptfix.cli import options
from ckptfix.cli.output import Finding, Line, Output
from ckptfix.errors import BadInput, Refusal

if TYPE_CHECKING:
    from ckptfix.fix import Options
    from ckptfix.plan import PathName, Plan
    from ckptfix.verify import Settings, Verdict


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Unlike the other commands, this one imports and runs the code of OLD and NEW."
    options.add_models(parser)
    parser.add_argument("src", metavar="SRC", help="the old model's checkpoint")
    parser.add_argument("dst", metavar="DST", help="the new model's checkpoint")
    add = parser.add_argument_group("reading the checkpoints").add_argument
    add("--key", metavar="PATH", help="where the model is, if several fit (such as 'teacher')")
    add("--drop", metavar="GLOB", action="append", help="keys of SRC that the old model lacks")
    add("--fresh", metavar="GLOB", action="append", help="new keys that DST may lack")
    options.add_reading(parser)
    add_running(parser)
    parser.set_defaults(partial=False)


def add_running(parser: ArgumentParser, optional: bool = False) -> None:
    add = parser.add_argument_group("running the models").add_argument
    if optional:
        summary = "import and run the code of OLD and NEW; write nothing unless the outputs agree"
        add("--verify", action="store_true", help=summary)
    shape = "[NAME=]SHAPE[:DTYPE]"
    add("--input", metavar=shape, action="append", help="one argument, such as 2x3x224x224")
    add("--tolerance", metavar="X", type=_tolerance, help="relative error allowed (default 1e-4)")
    add("--python", metavar="PROGRAM", help="the Python that runs the models (default: this one)")
    add("--old-python", metavar="PROGRAM", help="another Python for the old model")


def run(arguments: Namespace, output: Output) -> int:
    from ckptfix import comparing, usage
    from ckptfix.analysis import spec

    usage.check_models(arguments.old, arguments.new)
    settings = _settings(arguments)
    specs = [spec.parse(each) for each in (arguments.old, arguments.new)]
    old, new = (str(each.expression) for each in specs)
    if not all(each.is_exact for each in specs):  # Else the proof owes nothing to our own reading.
        context = options.context(arguments, arguments.src)
        pair = comparing.the_root(
            comparing.compare(arguments.old, arguments.new, context, settings.drop), arguments.old
        )
        old, new = pair.old.name, pair.new.name
    verdict = _run(arguments, settings, old, new, arguments.dst)
    output.result(
        text=text(verdict),
        data=lambda: {"old": old, "new": new, **data(verdict)},
        findings=findings(verdict, arguments.dst),
    )
    return 0 if verdict.passed else Refusal.exit_code


class Gate:
    """For `fix --verify`: lets the output appear only once it has passed."""

    def __init__(self, arguments: Namespace) -> None:
        for flag, given in (("--dry-run", arguments.dry_run), ("--partial", arguments.partial)):
            if given:
                cause = f"it needs a whole checkpoint to run, which {flag} does not write"
                raise BadInput("--verify", cause, "give only one of the two")
        self.arguments, self.settings = arguments, _settings(arguments)
        self.verdict: Verdict | None = None

    @staticmethod
    def wanted(arguments: Namespace) -> Gate | None:
        if arguments.verify:
            return Gate(arguments)
        for name in ("input", "tolerance", "python", "old_python"):
            if getattr(arguments, name) is not None:
                flag = "--" + name.replace("_", "-")
                raise BadInput(flag, "it has no effect without --verify", "add that, or remove it")
        return None

    def guarding(self, plan: Plan, writing: Options) -> Options:
        from dataclasses import replace
        from glob import escape

        from ckptfix.fix import is_applied

        arguments = self.arguments
        if is_applied(plan, arguments.src, writing):
            cause = "it has had this plan applied already, so the old model cannot be run with it"
            raise Refusal(arguments.src, cause, "give the original, or leave out --verify")
        fresh, drop = ([escape(key) for key in keys] for keys in (plan.fresh, plan.dropped))
        settings = replace(self.settings, fresh=fresh, drop=drop)

        def check(written: PathName) -> None:
            verdict = _run(arguments, settings, plan.old.name, plan.new.name, written)
            if not verdict.passed:
                cause = f"nothing was written, because {verdict.message}"
                raise Refusal(arguments.dst or arguments.src, cause, verdict.remedy)
            self.verdict = verdict

        return replace(writing, check=check)


def data(verdict: Verdict | None) -> dict[str, object]:
    from dataclasses import asdict

    return {"verification": asdict(verdict)} if verdict else {}


def text(verdict: Verdict | None) -> Iterator[Line]:
    if verdict:
        yield from ([("note: ", "bold"), (note, "")] for note in verdict.notes)
        label = "verified" if verdict.passed else verdict.status
        style = "bold green" if verdict.passed else "bold red"
        yield [(f"{label}: ", style), (_sentence(verdict), "")]


def findings(verdict: Verdict | None, dst: str) -> Iterator[Finding]:
    if verdict:
        yield from (Finding("info", dst, note) for note in verdict.notes)
        yield Finding("info" if verdict.passed else "error", dst, _sentence(verdict))


def _sentence(verdict: Verdict) -> str:
    copies = (
        f", for {' and '.join(verdict.copies)}" if verdict.copies[1:] and verdict.passed else ""
    )
    remedy = f"; {verdict.remedy}" if verdict.remedy else ""
    return f"on inputs of {', '.join(verdict.inputs)}, {verdict.message}{copies}{remedy}"


def _settings(arguments: Namespace) -> Settings:
    from ckptfix.verify import Input, Settings

    given = [Input.parse(each) for each in arguments.input or ()]
    tolerance = Settings().tolerance if arguments.tolerance is None else arguments.tolerance
    return Settings(given, tolerance, arguments.key, arguments.fresh or (), arguments.drop or ())


def _run(arguments: Namespace, settings: Settings, old: str, new: str, dst: PathName) -> Verdict:
    from ckptfix.verify import Subject, verify

    src, python, paths = arguments.src, arguments.python, arguments.path
    before = Subject(arguments.old, old, src, src, arguments.old_python or python, paths)
    after = Subject(arguments.new, new, dst, arguments.dst or "the output", python, paths)
    return verify(before, after, settings)


def _tolerance(text: str) -> float:
    try:
        if 0 <= float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a number from 0 to below 1, not {text!r}")
