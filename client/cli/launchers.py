"""The launchers `hadoop`, `hdfs`, `mapred` and `hs`, which import only the requested command."""

import importlib
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn

from ... import __version__
from ...common.errors import HowdahError, UsageError
from .deferred_imports import defer_imports
from .generic_options import is_help_requested, make_unknown_error, normalize_option
from .process import Main, run_main

HADOOP_VERSION = "3.5.0"


class Command(NamedTuple):
    """A launcher's subcommand: its entry point, and its line in the help."""

    main: Main
    summary: str = ""  # Empty for a deprecated command, which the help omits.


def _import_lazily(name: str, function: str = "main") -> Main:
    """Return a `Main` that imports module `name` when called, and runs its `function`."""

    def main(args: list[str]) -> int:
        with defer_imports():
            module = importlib.import_module(name, __package__)
        status: int = getattr(module, function)(args)
        return status

    return main


def _print_version(_: list[str]) -> int:
    # Tools choose their flags by the first number on the first line.
    print(f"Hadoop {HADOOP_VERSION}")
    print(f"Howdah {__version__}: Hadoop Streaming and HDFS in Python, with no Java")
    return 0


def _run_streaming(args: list[str]) -> int:
    if args and args[0] in ("dumptb", "loadtb"):
        return _import_lazily(".mapred.typed_bytes")(args)
    return _import_lazily(".mapred.streaming")(args)


def _run_jar(args: list[str]) -> int:
    """Run `hadoop jar`. The jar named by `args[0]` need not exist: only its name is checked."""
    if is_help_requested(args):
        return _run_streaming(["-help"])
    if not args:
        raise UsageError("Name the jar: hadoop jar hadoop-streaming.jar -input IN -output OUT ...")
    if "streaming" not in os.path.basename(args[0]).lower():
        raise HowdahError(
            f"Cannot run {args[0]}: Java jobs are not supported. Howdah runs streaming jobs, "
            "whose mapper and reducer are any programs:\n"
            "  hadoop jar hadoop-streaming.jar -input IN -output OUT -mapper CMD -reducer CMD"
        )
    job_args = args[1:]
    # A shell glob may match several jars, and some scripts name the main class.
    while job_args and job_args[0].endswith(
        (".jar", ".streaming.HadoopStreaming", ".streaming.StreamJob")
    ):
        del job_args[0]
    return _run_streaming(job_args)


def _exec_daemon(role: str, args: list[str]) -> NoReturn:
    # -P prevents a module in the working directory from shadowing one that the daemon imports.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "howdah.deploy.daemon", role, *args])


def _make_deprecated_command(name: str, launcher: str, main: Main) -> Command:
    """Return `hadoop NAME`, which prints Hadoop's warning and runs `main` of `launcher`."""

    def warn_and_run(args: list[str]) -> int:
        print(
            f"WARNING: Use of this script to execute {name} is deprecated.\n"
            f'WARNING: Attempting to execute replacement "{launcher} {name}" instead.\n',
            file=sys.stderr,
        )
        return main(args)

    return Command(warn_and_run)


VERSION = Command(_print_version, "Print the Hadoop version that Howdah matches, and its own")
SHELL = Command(
    _import_lazily(".fs_shell.main"), "Work with files: -ls, -put, -get, -cat, -rm and more"
)
STREAMING = Command(_run_streaming, "Run a streaming job")
DISTCP = Command(
    _import_lazily(".mapred.distcp"), "Copy trees in parallel, to or from any fsspec URL"
)
CLASSPATH = Command(
    _import_lazily(".installation", "print_classpath"), "Print the streaming jar's path"
)
HDFS = {
    "dfs": SHELL,
    "fsck": Command(_import_lazily(".hdfs.fsck"), "Check the health of files and their blocks"),
    "dfsadmin": Command(
        _import_lazily(".hdfs.dfsadmin"), "Report on DataNodes, and operate the storage"
    ),
    "haadmin": Command(
        _import_lazily(".hdfs.haadmin", "administer_namenodes"),
        "Show or change which NameNode is active",
    ),
    "balancer": Command(_import_lazily(".hdfs.balancer"), "Even out blocks over the DataNodes"),
    "getconf": Command(_import_lazily(".hdfs.getconf"), "Print a property"),
    "namenode": Command(partial(_exec_daemon, "namenode"), "Run the NameNode in the foreground"),
    "datanode": Command(partial(_exec_daemon, "datanode"), "Run a DataNode in the foreground"),
    "classpath": CLASSPATH,
    "version": VERSION,
}
MAPRED = {
    "streaming": STREAMING,
    "job": Command(_import_lazily(".mapred.job"), "List, inspect and kill jobs"),
    "distcp": DISTCP,
    "haadmin": Command(
        _import_lazily(".hdfs.haadmin", "administer_jobtrackers"),
        "Show or change which JobTracker is active",
    ),
    "jobtracker": Command(
        partial(_exec_daemon, "jobtracker"), "Run the JobTracker in the foreground"
    ),
    "tasktracker": Command(
        partial(_exec_daemon, "tasktracker"), "Run a TaskTracker in the foreground"
    ),
    "classpath": CLASSPATH,
    "version": VERSION,
}
HADOOP = {
    "fs": SHELL,
    "jar": Command(_run_jar, "Run a streaming job; the jar's name must contain 'streaming'"),
    "streaming": STREAMING,
    "job": MAPRED["job"],
    "checknative": Command(
        _import_lazily(".installation", "check_native_libraries"), "List the compression libraries"
    ),
    "distcp": DISTCP,
    "classpath": CLASSPATH,
    "version": VERSION,
    **{
        name: _make_deprecated_command(name, launcher, commands[name].main)
        for launcher, commands in (("hdfs", HDFS), ("mapred", MAPRED))
        for name in commands.keys()
        - {"streaming", "job", "distcp", "haadmin", "classpath", "version"}
    },
}
EXAMPLES = {
    "hadoop": (
        "hadoop fs -put book.txt myinput",
        "hadoop jar hadoop-streaming.jar -input myinput -output out -mapper cat -reducer wc",
        "hadoop fs -cat out/part-00000",
    ),
    "hdfs": ("hdfs dfs -put book.txt myinput", "hdfs dfs -ls", "hdfs fsck /"),
    "mapred": (
        "mapred streaming -input myinput -output out -mapper mapper.py -reducer reducer.py",
        "mapred job -list all",
    ),
}


def _format_help(launcher: str, commands: dict[str, Command]) -> str:
    lines = [f"Usage: {launcher} [--config DIR] COMMAND [ARGUMENTS]", "", "Commands:"]
    lines += [f"  {name:<13}{summary}" for name, (_, summary) in commands.items() if summary]
    lines += ["", "Options:", "  --config DIR   Read the XML files there, as $HADOOP_CONF_DIR"]
    lines += ["", "Examples:", *(f"  {example}" for example in EXAMPLES[launcher])]
    return "\n".join([*lines, "", f"`{launcher} COMMAND --help` says more about each."])


def _apply_launcher_options(args: list[str]) -> list[str]:
    """Apply the leading --config and --loglevel options of `args`, and return the rest."""
    while args and (option := normalize_option(args[0])) in ("-config", "-loglevel", "-daemon"):
        if option == "-daemon":
            raise UsageError(
                "--daemon is not supported. `howdah start` runs the local cluster in the "
                "background; on a cluster, run each daemon in the foreground under systemd."
            )
        if len(args) < 2:
            raise UsageError(f"-{option} needs a value.")
        if option == "-config":
            if not os.path.isdir(args[1]):
                raise UsageError(f'Cannot find configuration directory "{args[1]}".')
            os.environ["HADOOP_CONF_DIR"] = os.path.abspath(args[1])
        args = args[2:]
    return args


def _dispatch_command(launcher: str, commands: dict[str, Command], args: list[str]) -> int:
    """Run the entry of `commands` that `args` name, and return its exit status."""
    args = _apply_launcher_options(args)
    if len(args) == 2 and args[0] == "help":
        args = [args[1], "--help"]
    if not args or is_help_requested(args) or args[0] == "help":
        print(_format_help(launcher, commands))
        return 0 if args else 1
    name = "version" if normalize_option(args[0]) == "-version" else args[0]
    if name in commands:
        return commands[name].main(args[1:])
    if (launcher, name) in (("hdfs", "fs"), ("hadoop", "hdfs")):
        raise UsageError(f"Unknown command {name}. Use `hdfs dfs` or `hadoop fs`.")
    raise make_unknown_error("command", name, [name for name in commands if commands[name].summary])


def _make_launcher(name: str, commands: dict[str, Command]) -> Callable[[], NoReturn]:
    return partial(run_main, name, partial(_dispatch_command, name, commands))


run_hadoop = _make_launcher("hadoop", HADOOP)
run_hdfs = _make_launcher("hdfs", HDFS)
run_mapred = _make_launcher("mapred", MAPRED)


def run_hs() -> NoReturn:
    run_main(
        "hs",
        lambda args: _import_lazily(".mapred.streaming", "run_hs")(_apply_launcher_options(args)),
    )
