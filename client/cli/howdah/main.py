"""The `howdah` command, which has the subcommands that Hadoop lacks."""

import argparse
import importlib
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from .... import __version__
from ..generic_options import is_help_requested, make_unknown_error
from ..process import run_main

MAX_WORKERS, MAX_SLOTS = 64, 1024
EXAMPLES = """\
examples:
  howdah start --workers 3     a local cluster that can lose a worker
  howdah logs                  what the last job's scripts wrote to stderr
  howdah replay --pdb          debug the task that failed the last job
  howdah doctor                which cluster is configured, and whether it is healthy

`howdah COMMAND --help` says more. Files and jobs: `hdfs dfs -help`, `mapred streaming -help`."""
COMPLETION_EXAMPLE = "echo 'eval \"$(howdah completion bash)\"' >> ~/.bashrc"
AddArgument = Callable[..., object]


def main() -> NoReturn:
    run_main("howdah", _dispatch_command)


def run_start_script() -> NoReturn:
    """Run `howdah start` for start-dfs.sh and the other start scripts."""
    run_main("howdah", partial(_run_as_script, "start"))


def run_stop_script() -> NoReturn:
    run_main("howdah", partial(_run_as_script, "stop"))


def _run_as_script(command: str, args: list[str]) -> int:
    if is_help_requested(args):
        return _dispatch_command([command, "--help"])
    script = os.path.basename(sys.argv[0])
    print(f"{script}: running `howdah {command}`, which covers all the daemons.", file=sys.stderr)
    return _dispatch_command([command])


def _dispatch_command(args: list[str]) -> int:
    """Run the subcommand in `args`, and return its exit status."""
    match args:
        case ["help", name]:
            return _dispatch_command([name, "--help"])
        case ["logs" | "replay" as name, *rest]:
            return _import_handler(f"{name}.main")(rest)
        case ["distcp-task", *rest]:  # The mapper of a distcp job.
            return int(importlib.import_module("..mapred.distcp_task", __package__).main(rest))
        case ["web" | "worker" as name, *rest]:
            module = ["howdah.deploy.daemon", name] if name == "web" else ["howdah.deploy.worker"]
            os.execv(sys.executable, [sys.executable, "-P", "-m", *module, *rest])
    parser, commands = _build_parser()
    if not args or args == ["help"]:
        parser.print_help()
        return 0 if args else 1
    if not args[0].startswith("-") and args[0] not in commands:
        raise make_unknown_error("command", args[0], commands)
    options = parser.parse_args(args)
    if options.command == "completion":
        import shtab

        print(shtab.complete(parser, options.shell))
        return 0
    return _import_handler(options.handler)(options)


def _import_handler(handler: str) -> Callable[[object], int]:
    """Import `handler`, a "module.function" name in this package, and return the function."""
    module, _, name = handler.partition(".")
    function: Callable[[object], int] = getattr(
        importlib.import_module(f".{module}", __package__), name
    )
    return function


def _build_parser() -> tuple[argparse.ArgumentParser, list[str]]:
    """Return the argument parser, and the names of its subcommands."""
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        "howdah",
        description="Run and inspect a cluster.",
        epilog=EXAMPLES,
        formatter_class=formatter,
    )
    parser.add_argument("--version", action="version", version=f"Howdah {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add_command(name: str, summary: str, handler: str = "", example: str = "") -> AddArgument:
        epilog = f"example:\n  {example or f'howdah {name}'}"
        subparser = commands.add_parser(
            name, help=summary, description=f"{summary}.", epilog=epilog, formatter_class=formatter
        )
        subparser.set_defaults(handler=handler)
        return subparser.add_argument

    _add_local_commands(add_command)
    _add_cluster_commands(add_command)
    add = add_command(
        "completion", "Print a script that completes this command", "", COMPLETION_EXAMPLE
    )
    add("shell", choices=("bash", "zsh", "fish", "tcsh"))
    return parser, list(commands.choices)


def _add_local_commands(add_command: Callable[..., AddArgument]) -> None:
    add = add_command(
        "start",
        "Start the local cluster's daemons that are not running",
        "local.start_cluster",
        "howdah start --workers 3 --slots 8",
    )
    workers, slots = _make_int_parser(1, MAX_WORKERS), _make_int_parser(0, MAX_SLOTS)
    add("--workers", type=workers, metavar="N", help="default: the previous value, or 1")
    add("--slots", type=slots, metavar="N", help="concurrent tasks per worker; 0 for one per core")
    add = add_command("status", "List the running daemons", "local.print_status")
    add("--json", action="store_true", help="print the list as JSON")
    add_command("stop", "Stop the local cluster, and keep its data", "local.stop_cluster")
    add_command("logs", "Print what a job's scripts wrote to stderr")
    add_command("replay", "Run a failed task again in this terminal")
    add_command("ui", "Print the link that signs a browser in to the pages", "local.print_ui_link")
    add = add_command(
        "token",
        "Print the secret that WebHDFS asks for",
        "local.print_token",
        "TOKEN=$(howdah token)",
    )
    add("--metrics", action="store_true", help="print the key that authorizes only /metrics")
    add_command("doctor", "Check the installation and the configured cluster", "doctor.run_doctor")


def _add_cluster_commands(add_command: Callable[..., AddArgument]) -> None:
    add = add_command(
        "init",
        "Write the credentials and the configuration for a cluster of machines",
        "init.write_configuration",
        "howdah init cluster --namenode master.example.com",
    )
    add("directory", help="created if missing; copy it to every machine")
    masters = "HOST[:PORT][,HOST[:PORT]]"
    add("--namenode", metavar=masters, help="two for failover; default: this machine, port 8020")
    add("--jobtracker", metavar=masters, help="default: each NameNode's machine, port 8021")
    add("--etcd", metavar="URL,URL,URL", help="turns failover on; a rerun without it turns it off")
    add("--nameservice", metavar="NAME", help="the NAME in hdfs://NAME with failover (howdah)")
    add("--credentials", metavar="FILE", help="copy these, to reach a cluster by other addresses")
    add("--force", action="store_true", help="rewrite the configuration; credentials are kept")
    add(
        "-D", dest="definitions", action="append", default=[], metavar="NAME=VALUE", help="property"
    )
    add_command("worker", "Run a DataNode and a TaskTracker in the foreground")
    add_command("web", "Run the web gateway in the foreground")
    add = add_command(
        "health",
        "Exit with 0 if the daemons at these addresses serve",
        "doctor.check_health",
        "howdah health localhost:9866 localhost:13562",
    )
    add(
        "addresses",
        nargs="*",
        metavar="HOST:PORT",
        help="default: the active NameNode and JobTracker",
    )


def _make_int_parser(minimum: int, maximum: int) -> Callable[[str], int]:
    """Return an argparse type that accepts integers from `minimum` to `maximum`."""

    def number(text: str) -> int:  # argparse prints this name: "invalid number value".
        if not minimum <= (value := int(text)) <= maximum:
            raise argparse.ArgumentTypeError(f"must be from {minimum} to {maximum}")
        return value

    return number
