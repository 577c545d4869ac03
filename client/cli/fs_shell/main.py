"""Parses and dispatches a shell command. A failed path exits with 1, and bad usage with 255."""

import importlib
import re
import sys

from ....common.errors import UsageError
from ...connection import Connection
from ..generic_options import (
    GENERIC_HELP,
    GENERIC_OPTIONS,
    format_suggestion,
    normalize_option,
    parse_generic_options,
)
from .catalog import COMMANDS, DEPRECATED, UNSUPPORTED, Command
from .context import Shell

USAGE_EXIT_CODE = 255
PROGRAM = "hadoop fs"
FLAG_PATTERN = r"\[(-[\w-]+)( [^\]]+)?\]"


def main(args: list[str]) -> int:
    try:
        properties, args = parse_generic_options(args)
    except UsageError as error:
        return _report_usage_error(str(error), GENERIC_HELP)
    if not args:
        return _report_usage_error(_format_overview())
    command_name, *args = args
    option = normalize_option(command_name)
    if option in ("-help", "-h", "-usage"):
        return _print_help(args, usage_only=option == "-usage")
    if not (command := _find_command(option)):
        return _report_unknown_command(command_name)
    if args and normalize_option(args[0]) == "-help":
        return _print_help([option], usage_only=False)
    if option in DEPRECATED:
        replacement = " ".join(DEPRECATED[option])
        print(f"{option[1:]}: DEPRECATED: Please use '{replacement}' instead.", file=sys.stderr)
        args.insert(0, DEPRECATED[option][1])
    connection = Connection(properties)
    try:
        return _run_command(command, option[1:], connection, args)
    except UsageError as error:
        return _report_usage_error(
            f"{option}: {str(error).rstrip()}", f"Usage: {_format_usage(command)}"
        )
    finally:
        connection.close()


def _run_command(command: Command, name: str, connection: Connection, args: list[str]) -> int:
    """Import and call the handler of `command`, and return its exit code."""
    module, _, function = command.handler.partition(".")
    with Shell(name, connection, *parse_arguments(command, args)) as shell:
        getattr(importlib.import_module(f".{module}", __package__), function)(shell)
    return shell.exit_code


def parse_arguments(command: Command, args: list[str]) -> tuple[dict[str, str], list[str]]:
    """Parse `args` by the usage line of `command`. As in Hadoop, flags precede operands.

    Return the flags' values ("" for a switch) by name without the dash, and the operands.
    """
    takes_value = {
        normalize_option(flag): bool(value)
        for flag, value in re.findall(FLAG_PATTERN, command.usage)
    }
    flags = {}
    remaining = list(args)
    while remaining and remaining[0] != "--":
        option = normalize_option(remaining[0])
        if takes_value.get(option):
            if len(remaining) < 2:
                raise UsageError(f"Option {option} needs a value")
            flags[option[1:]] = remaining.pop(1)
        elif option in takes_value:
            flags[option[1:]] = ""
        elif command.name == "cp" and re.fullmatch("-p[topax]+", option):
            flags["p"] = option[2:]
        elif remaining[0].startswith("-") and not _is_operand(command, remaining[0]):
            raise UsageError(
                f"Illegal option {remaining[0]}\n{_format_option_hint(option, list(takes_value))}"
            )
        else:
            break
        del remaining[0]
    operands = remaining[1:] if remaining[:1] == ["--"] else remaining
    _check_operand_count(command, len(operands))
    return flags, operands


def _is_operand(command: Command, arg: str) -> bool:
    """Return whether `arg` is an operand despite its dash: stdin, a mode or an expression."""
    return arg == "-" or command.name in ("chmod", "find")


def _format_option_hint(option: str, known_options: list[str]) -> str:
    letters = [f"-{letter}" for letter in option[1:]]
    if all(letter in known_options for letter in letters):
        return f"Did you mean {' '.join(letters)}?"
    if option in GENERIC_OPTIONS or option.startswith("-D"):
        return "Generic options go before the command."
    return format_suggestion(option, known_options)


def _check_operand_count(command: Command, count: int) -> None:
    operands = re.sub(FLAG_PATTERN, "", command.usage).split()
    minimum = sum(not operand.startswith("[") for operand in operands)
    if count < minimum:
        raise UsageError(f"Not enough arguments: expected {minimum} but got {count}")
    if count > len(operands) and "..." not in command.usage:
        raise UsageError(f"Too many arguments: expected {len(operands)} but got {count}")


def _find_command(option: str) -> Command | None:
    return COMMANDS.get(DEPRECATED[option][0] if option in DEPRECATED else option)


def _report_usage_error(*lines: str) -> int:
    print(*filter(None, lines), sep="\n", file=sys.stderr)
    return USAGE_EXIT_CODE


def _report_unknown_command(command_name: str) -> int:
    hint = format_suggestion(command_name, COMMANDS)
    if command_name in UNSUPPORTED:
        hint = "Howdah has no snapshots, ACLs, extended attributes or -concat."
    return _report_usage_error(
        f"{command_name}: Unknown command", hint, f"`{PROGRAM} -usage` lists the commands."
    )


def _print_help(names: list[str], *, usage_only: bool) -> int:
    """Print the help of the commands in `names`, or of all, and return the exit code."""
    commands = []
    for name in names:
        if not (command := _find_command(f"-{normalize_option(name).removeprefix('-')}")):
            return _report_unknown_command(name)
        commands.append(command)
    sections = [] if commands else [_format_overview()]
    if usage_only:
        sections += [f"Usage: {_format_usage(command)}" for command in commands]
    else:
        sections += map(_format_help, commands or COMMANDS.values())
    print(*sections, sep="\n" if usage_only else "\n\n")
    return 0


def _format_usage(command: Command) -> str:
    return f"{PROGRAM} [generic options] -{command.name} {command.usage}"


def _format_help(command: Command) -> str:
    lines = [line.strip() for line in command.description.splitlines()]
    if command.example:
        lines.append(f"Example: {PROGRAM} -{command.name} {command.example}")
    return "\n  ".join([f"-{command.name} {command.usage} :", *lines])


def _format_overview() -> str:
    return "\n".join(
        [
            f"Usage: {PROGRAM} [generic options]",
            *(f"\t[{option} {command.usage}]" for option, command in COMMANDS.items()),
            f"\n{GENERIC_HELP}",
            f"\n`{PROGRAM} -help COMMAND` explains one, with an example.",
        ]
    )
