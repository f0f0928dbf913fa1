"""The command line's options. Each command imports its work, so that `--help` is instant."""

import io
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn

import click

from backcheck.impl.reading.misuse import Misuse
from backcheck.impl.words import plain

if TYPE_CHECKING:
    from backcheck.runners.process import Process

Command = Callable[..., Any]
_PROGRAM = "backcheck.program"
_NO_MEMORY = "out of memory, so there is no verdict. Try smaller --sizes or --batch, or axes"


class _TakesProgram(click.Command):
    """Whatever follows `--` is a program to run."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta[_PROGRAM] = args[at + 1 :]
        try:
            return super().parse_args(ctx, args[:at])
        except click.UsageError as error:
            hint = "; a program goes after --" if "extra argument" in error.message else ""
            misuse = Misuse(error.format_message() + hint)
        ctx.resilient_parsing = ctx.ignore_unknown_options = True  # to learn the reports' names
        super().parse_args(ctx, args[:at])
        _report_misuse(ctx, misuse)
        raise misuse

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (Misuse, MemoryError) as error:
            _report_misuse(ctx, error if isinstance(error, Misuse) else Misuse(_NO_MEMORY))
            raise


def _report_misuse(ctx: click.Context, error: Misuse) -> None:
    """An earlier run's report would otherwise stay, and be taken for this one's."""
    target, json, junit = (ctx.params.get(key) for key in ("target", "json", "junit"))
    if json or junit:
        from backcheck import commands

        commands.report_misuse(target or " ".join(ctx.meta[_PROGRAM]), error, json, junit)


def _numbers(separator: str, example: str) -> Command:
    def convert(
        ctx: click.Context, option: click.Parameter, text: str | None
    ) -> tuple[int, ...] | None:
        try:
            return None if text is None else tuple(map(int, text.split(separator)))
        except ValueError:
            raise click.BadParameter(f"expected whole numbers, as in {example}") from None

    return convert


def _all(*decorators: Command) -> Command:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


_SECONDS = click.FloatRange(0, 1e7, min_open=True)
_seeded = _all(
    click.option("--cases", type=int, metavar="N", help="How many cases.  [default: 200]"),
    click.option("--seed", type=int, metavar="N", help="The same seed gives the same run."),
)
_json = click.option(
    "--json", metavar="FILE", help="Write the report as JSON; - is standard output."
)
_target = _all(
    click.argument(
        "target", required=False, metavar="[FILE.py[:NAME] | MODULE:NAME | -- PROGRAM ARG...]"
    ),
    click.option(
        "--timeout",
        type=_SECONDS,
        metavar="SECONDS",
        help="For each call.  [default: 30, and 300 where code may compile]",
    ),
)
_planned = _all(
    _seeded,
    click.option(
        "--sizes",
        callback=_numbers(",", "784,128,10"),
        metavar="784,128,10",
        help="Your real architecture.",
    ),
    click.option("--batch", type=int, metavar="N", help="Your real number of samples."),
    click.option(
        "--extreme", is_flag=True, help="Also values that overflow a careless exp or log."
    ),
)
_output = click.option("-o", "--output", required=True, metavar="FILE", help="The file to write.")


@contextmanager
def _candidate(
    target: str | None, timeout: float | None, required: bool = True
) -> Iterator["Process | None"]:
    from backcheck.runners.child import Child

    program = click.get_current_context().meta[_PROGRAM]
    if target and program:
        raise Misuse("target: give a Python target or a program after --, not both")
    if not target and not program:
        if required:
            raise Misuse("target: give FILE.py[:NAME], MODULE:NAME, or -- PROGRAM ARG...")
        yield None
        return
    child = Child.python(target) if target else Child(program)
    try:
        child.start()
        from backcheck.runners.process import Program, Python

        yield (Python if target else Program)(child, timeout)
    finally:
        child.stop()


@click.group(context_settings={"help_option_names": ["-h", "--help"]}, no_args_is_help=False)
@click.version_option(package_name="backcheck")
def cli() -> None:
    """Tests a backward pass, and says where and why if it is wrong.

    Exits with 0 for a pass, 1 for a failure, 2 for misuse, and 3 if inconclusive.
    """


@cli.command(cls=_TakesProgram)
@_target
@_planned
@click.option(
    "--corpus",
    default=".backcheck",
    metavar="DIR",
    help="Where failing cases are kept.  [default: .backcheck]",
)
@click.option("--no-corpus", is_flag=True, help="Neither replay nor save failing cases.")
@click.option("--suite", metavar="FILE", help="Replay an exported suite.")
@click.option("--baseline", metavar="FILE", help="Fail on any change from a recorded baseline.")
@click.option(
    "--shard",
    callback=_numbers("/", "2/4"),
    metavar="I/N",
    help="Run the I-th of N parts, counted from 1.",
)
@click.option(
    "--time",
    "seconds",
    type=_SECONDS,
    metavar="SECONDS",
    help="Go on with new cases for this long.",
)
@_json
@click.option("--html", metavar="FILE", help="Write the report as one page.")
@click.option("--junit", metavar="FILE", help="Write the report as JUnit XML.")
@click.option("--only", metavar="NAME", help="One activation or loss, or one input's gradient.")
@click.option("-v", "--verbose", is_flag=True, help="Also print all that a pass covered.")
def check(target: str | None, timeout: float | None, **options: Any) -> int:
    """Check a candidate."""
    with _candidate(target, timeout) as process:
        from backcheck import commands

        assert process
        return commands.check(process, target, **options)


@cli.command()
@_seeded
@_json
def selftest(**options: Any) -> int:
    """Cross-check the reference against every oracle."""
    from backcheck.self_check import selftest

    return selftest(**options)


@cli.command(cls=_TakesProgram)
@click.argument("path", metavar="CASE.json")
@_target
@click.option(
    "--notation",
    type=click.Choice(["general", "squared"]),
    default="general",
    help="q, r, w or z, a, W.",
)
@click.option("--oracles", is_flag=True, help="Set PyTorch, JAX and a third oracle alongside.")
@click.option("--full", is_flag=True, help="Write out a large case too.")
def explain(target: str | None, timeout: float | None, **options: Any) -> int:
    """Work one case through, step by step."""
    with _candidate(target, timeout, required=False) as process:
        from backcheck import commands

        return commands.explain(process, **options)


@cli.command(cls=_TakesProgram)
@_target
@_output
@_planned
@click.option(
    "--format",
    "form",
    type=click.Choice(["jsonl", "c"]),
    help="JSON Lines, or a C99 header.  [default: c for a .h file]",
)
@click.option("--operation", metavar="NAME", help="A built-in operation, in place of a network.")
@click.option("--activations", metavar="A,B", help="[default: the target's, or all]")
@click.option("--losses", metavar="A,B", help="[default: the target's, or all that suit]")
@click.option("--dtype", metavar="NAME", help="float64, float32, float16 or bfloat16.")
@click.option("--reduction", metavar="NAME", help="sum, mean, mean_outputs or mean_all.")
@click.option(
    "--declare",
    metavar="JSON",
    default="{}",
    help='Other keys, such as {"depth": [1, 2]} or {"axes": {"d": 64}}.',
)
def export(target: str | None, timeout: float | None, **options: Any) -> int:
    """Write cases with expected values and tolerances."""
    with _candidate(target, timeout, required=False) as process:
        from backcheck import commands

        return commands.export(process, target, **options)


@cli.command(cls=_TakesProgram)
@_target
@_output
@_planned
@_json
def record(target: str | None, timeout: float | None, **options: Any) -> int:
    """Write a correct candidate's own answers as a baseline."""
    with _candidate(target, timeout) as process:
        from backcheck import commands

        assert process
        return commands.record(process, target, **options)


@cli.command()
@click.argument("language", metavar="python|c|js|ctypes|kernel")
@click.option("--operation", metavar="NAME", help="A built-in operation, in place of a network.")
@click.option("-o", "--output", metavar="FILE", help="[default: adapter.py, .c or .js]")
def init(language: str, operation: str | None, output: str | None) -> int:
    """Write an adapter to start from."""
    from backcheck import starters

    click.echo(plain(starters.init(language, operation, output)))
    return 0


@cli.command()
def operations() -> int:
    """List the built-in operations, with their inputs and settings."""
    from backcheck import starters

    click.echo(starters.operations())
    return 0


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    # Leaving by an exception lets each `finally` end the candidate's process and remove drafts.
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP", "SIGBREAK"):  # each system has two of these
            signal.signal(number, lambda number, frame: sys.exit(128 + number))
    _reopen_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may lie outside its code page
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(cli.main(arguments, "backcheck", standalone_mode=False))
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
    except Misuse as error:
        _refuse(str(error))
    except click.ClickException as error:
        message = error.format_message()
        _refuse(f"{message} Try backcheck --help." if message == "Missing command." else message)
    except MemoryError:
        _refuse(_NO_MEMORY)
    except Exception:  # Python would exit with 1, which says that the candidate is wrong
        sys.excepthook(*sys.exc_info())
        click.echo("backcheck: this is a fault in backcheck, so there is no verdict", err=True)
        sys.exit(3)


def _reopen_closed_streams() -> None:
    """What would be printed there is dropped, and the exit code still gives the verdict."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+", encoding="utf-8"))  # noqa: SIM115


def _refuse(message: str) -> NoReturn:
    with suppress(OSError):
        click.echo(f"backcheck: {plain(' '.join(message.split()))}", err=True)
    sys.exit(2)
