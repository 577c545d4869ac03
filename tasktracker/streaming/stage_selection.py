"""Selects the commands of a shell script whose exit status is checked.

A command is selected if it runs an external program, if its status is that of a pipeline stage,
and if the script neither receives that status nor handles the pipeline's failure. A program
cannot read or change the state of its shell, so calling it through a function does not change
the script's result. Builtins, functions and compound commands can, and are never wrapped.

A stage's own `echo MESSAGE >&2; exit 1` is selected too. Its `exit` is preceded by a report.
"""

import re
import shutil
from dataclasses import dataclass, replace
from itertools import zip_longest

from .shell_syntax import Command, CommandList, Pipeline, ShellParser, ShellSyntaxError, Word

BUILTIN = re.compile(
    r"[.:\[]|alias|bg|bind|break|builtin|caller|cd|chdir|command|comp(gen|lete|opt)|continue"
    r"|coproc|declare|dirs|disown|echo|enable|eval|exec|exit|export|false|fc|fg|getopts|hash|help"
    r"|history|jobs|kill|let|local|logout|mapfile|popd|printf|pushd|pwd|read(array|only)?|return"
    r"|set|shift|shopt|source|suspend|test|times?|trap|true|type(set)?|ulimit|umask|unalias|unset"
    r"|wait"
)
ASSIGNMENT = re.compile(r"\w+(\[.*\])?\+?=")
LITERAL_NAME = re.compile(r"[\w.:+@\[-]+")
# A command that prints the shell's functions or aliases, or that changes how names are parsed.
INTROSPECTING_COMMAND = re.compile(
    r"(set|declare|typeset)$|(declare|typeset) +-\w*[fF]|(alias|compgen|enable)\b"
    r"|trap\s.*\s(DEBUG|RETURN)$",
    re.DOTALL,
)
INTROSPECTING_VARIABLE = re.compile(r"\$\{?(_|BASH_COMMAND|BASH_EXECUTION_STRING)\b")
# A command that prints the text of a function, or passes it to another shell.
FUNCTION_EXPORT = re.compile(r"\b(export +-\w*f|set +-\w*a|allexport|type |command +-V)")
TRACE_OPTION = re.compile(r"\bset( +[-+]\w+)* +-\w*[xv]|-\w*o +(xtrace|verbose)")
STDERR_CAPTURE = re.compile(r"(2>|&>)(?!>? */dev/null)|\|&|BASH_XTRACEFD")
# The script requests the signal that ends this command.
TIMEOUT_WITH_SIGNAL = re.compile(r"\btimeout( +-\S+)* +(-[sk]|--signal|--kill-after)")
ERROR_MESSAGE = re.compile(r"(?=.*>(&2| */dev/stderr))(1?>&2 +)?(echo|printf)\b", re.DOTALL)
ERROR_EXIT = re.compile(r"exit +([1-9][0-9]?)")


@dataclass(frozen=True)
class Context:
    """What the script does with the exit status of a command."""

    is_handled: bool = False  # The command is part of a condition.
    is_discarded: bool = False
    is_stage_status: bool = False
    is_exit_checked: bool = False  # `exit` would end a stage whose status is checked.

    @property
    def is_checked(self) -> bool:
        return self.is_stage_status and self.is_discarded and not self.is_handled


@dataclass
class Selection:
    """A `command` whose `name` is a program, or is `exit` with the argument `exit_status`."""

    command: Command
    name: Word
    exit_status: int = 0


class StageSelector:
    """Selects commands from `script`, which a shell runs with the command-line `options`.

    `search_path` is the shell's PATH. `has_inherited_code` says whether its environment defines
    functions. Raises ShellSyntaxError if the script could observe the check.
    """

    def __init__(
        self, script: str, options: str, search_path: str, has_inherited_code: bool
    ) -> None:
        self._script, self._search_path = script, search_path
        self._parser = parser = ShellParser(script)
        self.has_pipelines = parser.has_pipes
        names = {self._get_name(command) for command in parser.simple_commands}
        # Code that is not parsed may define any function or alias.
        self.has_unparsed_code = has_inherited_code or bool(names & {".", "source", "eval"})
        # A computed name may be `eval`, whose code would read a wrapper function's "$@".
        self._mentions_eval = bool(re.search(r"\beval\b", script))
        self._sends_signals = bool(names & {"kill", "pkill", "killall", "jobs"})
        self._exports_functions = bool(FUNCTION_EXPORT.search(script))
        self._has_pipefail = "pipefail" in options + script
        self._selected: dict[int, Selection] = {}  # By the offset of the name.
        self._excluded: set[int] = set()
        self._visited_calls: set[tuple[str, Context]] = set()
        self._visit_list(parser.root, Context())
        # A command in a function is selected only if every call of the function selects it.
        self.selections = [
            self._selected[key] for key in sorted(self._selected.keys() - self._excluded)
        ]
        if self.selections:
            self._reject_introspection(options)

    def _reject_introspection(self, options: str) -> None:
        for command in self._parser.simple_commands:
            if INTROSPECTING_COMMAND.match(self._script[command.start : command.end]):
                raise ShellSyntaxError(f"the script runs {self._get_name(command)}")
        if match := INTROSPECTING_VARIABLE.search(self._script):
            raise ShellSyntaxError(f"the script reads ${match[1]}")
        if TRACE_OPTION.search(f"set {options}\n{self._script}") and STDERR_CAPTURE.search(
            self._script
        ):
            raise ShellSyntaxError("the script enables tracing and redirects stderr")

    def _get_name_word(self, command: Command) -> Word | None:
        words = (
            word
            for word in command.words
            if not ASSIGNMENT.match(self._script, word.start, word.end)
        )
        return next(words, None)

    def _get_name(self, command: Command) -> str:
        word = self._get_name_word(command)
        return self._script[word.start : word.end] if word else ""

    def _visit_list(self, pipelines: CommandList, outer: Context) -> None:
        for pipeline, following in zip_longest(pipelines, pipelines[1:]):
            context = outer
            is_handled = outer.is_handled or pipeline.is_tested
            if pipeline.operator == "&":  # A signal sent to a stage must reach its program.
                context, is_handled = Context(), is_handled or self._sends_signals
            elif following:
                text = self._script[following.stages[0].start : following.stages[-1].end]
                reads_status = bool(re.search(r"\$\{?\?", text))
                is_handled |= "PIPESTATUS" in text or (reads_status and self._has_pipefail)
                is_discarded = pipeline.operator == ";" and not reads_status
                context = replace(outer, is_discarded=is_discarded, is_stage_status=False)
                self._select_error_exit(pipeline, following)
            context = replace(context, is_handled=is_handled)
            *writers, last = pipeline.stages
            for stage in writers:
                self._visit_command(stage, Context(is_handled, True, True), is_subshell=True)
            if writers:
                context = replace(context, is_stage_status=True)
            self._visit_command(last, context, is_subshell=bool(writers))

    def _select_error_exit(self, pipeline: Pipeline, following: Pipeline) -> None:
        """Select `following` if it is `exit N`, and `pipeline` has just printed a message."""
        message, command = pipeline.stages[-1], following.stages[-1]
        match = ERROR_EXIT.fullmatch(self._script, command.start, command.end)
        if (
            match
            and pipeline.operator == ";"
            and following.operator == ";"
            and not self._script[message.end : command.start].strip("; \t\n")
            and ERROR_MESSAGE.match(self._script, message.start, message.end)
            and "reporter:" not in self._script[message.start : message.end]
        ):
            self._selected[command.start] = Selection(command, command.words[0], int(match[1]))

    def _visit_command(self, command: Command, context: Context, is_subshell: bool) -> None:
        if is_subshell or self._script.startswith("(", command.start):
            context = replace(context, is_exit_checked=context.is_checked)
        for pipelines in command.conditions:
            self._visit_list(pipelines, Context(is_handled=True))
        for pipelines in command.bodies:
            if command.is_loop and not context.is_discarded:  # The next iteration discards it.
                self._visit_list(
                    pipelines, replace(context, is_discarded=True, is_stage_status=False)
                )
            else:
                self._visit_list(pipelines, context)
        for pipelines in command.command_substitutions:
            self._visit_list(pipelines, Context(context.is_handled, context.is_discarded))
        for pipelines in command.process_substitutions:
            self._visit_list(pipelines, Context(context.is_handled, True, True, True))
        if not (word := self._get_name_word(command)):
            return
        name = self._get_name(command)
        if name in self._parser.functions:
            if not (self._exports_functions or (name, context) in self._visited_calls):
                self._visited_calls.add((name, context))
                for body in self._parser.functions[name]:
                    self._visit_command(body, context, is_subshell=False)
        elif name == "exit":
            if not context.is_exit_checked or context.is_handled:
                self._excluded.add(word.start)
        elif context.is_checked and self._can_wrap(command, word, is_subshell):
            self._selected[word.start] = Selection(command, word)
        else:
            self._excluded.add(word.start)

    def _can_wrap(self, command: Command, word: Word, is_subshell: bool) -> bool:
        """Return whether a function call can be inserted before `word`, the name of `command`."""
        if word is not command.words[0] and not is_subshell:
            return False  # In POSIX mode, an assignment before a function call persists.
        if TIMEOUT_WITH_SIGNAL.search(self._script, command.start, command.end):
            return False
        name = self._script[word.start : word.end]
        if LITERAL_NAME.fullmatch(name):
            return not BUILTIN.fullmatch(name) and (
                not self.has_unparsed_code or bool(shutil.which(name, path=self._search_path))
            )
        literal_start = word.expansions[-1].end if word.expansions else word.start
        if "/" in self._script[literal_start : word.end]:
            return True
        # The name is computed. If it is a builtin, its effect is confined to the subshell.
        return is_subshell and not (
            self._parser.functions or self.has_unparsed_code or self._mentions_eval
        )
