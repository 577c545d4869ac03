"""Parses a POSIX shell or bash script into a tree of pipelines and commands.

The parser only finds offsets; the shell still interprets the script. It follows the grammar as
far as that decides where a command ends: quotes, substitutions, here-documents, comments,
compound commands and `case` patterns. Backquoted text with escapes is not parsed.
"""

import re
from dataclasses import dataclass, field

WORD_END = r"(?=[\s;&|<>()]|\Z)"
BLANKS = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
LIST_END = re.compile(rf"\Z|\)|;;|;&|(?:then|elif|else|fi|do|done|esac|\}}){WORD_END}")
REDIRECTION = re.compile(r"[0-9]*(?:<<<|<<-?|<[&>]|>[>&|]|[<>](?!\())|&>>?")
LITERAL = re.compile(r"\\.|'[^']*'|\$'(?:\\.|[^'\\])*'|[^\s;&|<>()'\"`$\\]+", re.DOTALL)
BACKQUOTED = re.compile(r"`(?:\\.|[^`\\])*`", re.DOTALL)
PARAMETER = re.compile(r"\$(?:\w+|[-@*#?$!])?", re.ASCII)
FUNCTION_HEADER = re.compile(r"function +([^\s(]+)(?: *\( *\))?|([\w:./+@-]+)[ \t]*\([ \t]*\)")
EXIT = re.compile(r"exit(?: +[\w$?]+)?[ \t]*\n")
FAILING_EXIT = re.compile(r"exit +[1-9]")
ESCAPE_OR_CHARACTER = re.compile(r"\\?.", re.DOTALL)


class ShellSyntaxError(ValueError):
    """The script is invalid, or uses syntax that this parser does not support."""


@dataclass
class Span:
    start: int
    end: int


@dataclass
class Word(Span):
    expansions: list[Span] = field(default_factory=list)  # The outermost ones.


@dataclass
class Command(Span):
    """A simple command, which has `words`, a compound command, or a function definition."""

    words: list[Word] = field(default_factory=list)  # Without the redirections.
    conditions: list["CommandList"] = field(default_factory=list)
    bodies: list["CommandList"] = field(default_factory=list)
    command_substitutions: list["CommandList"] = field(default_factory=list)
    process_substitutions: list["CommandList"] = field(default_factory=list)
    is_loop: bool = False


@dataclass
class Pipeline:
    """One or more `stages`, and the `operator` that follows them: &&, ||, & or ;."""

    stages: list[Command]
    is_tested: bool  # It follows !, or precedes a || other than `|| exit 1`.
    operator: str = ";"


CommandList = list[Pipeline]


class ShellParser:
    """Parses `text` on construction, into `root`, `functions` and `simple_commands`."""

    def __init__(self, text: str) -> None:
        self.functions: dict[str, list[Command]] = {}  # Every definition of each name.
        self.simple_commands: list[Command] = []
        self.has_pipes = False
        self._text, self._offset = text, 0
        self._pending_heredocs: list[re.Pattern[str]] = []
        self._command = Command(0, 0)  # The innermost command that is being parsed.
        self.root = self._parse_list(is_root=True)

    def _accept(self, pattern: str | re.Pattern[str]) -> re.Match[str] | None:
        if match := re.compile(pattern).match(self._text, self._offset):
            self._offset = match.end()
        return match

    def _expect(self, pattern: str | re.Pattern[str]) -> None:
        if not self._accept(pattern):
            raise self._build_error()

    def _build_error(self) -> ShellSyntaxError:
        line_number = self._text.count("\n", 0, self._offset) + 1
        return ShellSyntaxError(f"unsupported syntax on line {line_number}")

    def _accept_token(self, pattern: str | re.Pattern[str]) -> re.Match[str] | None:
        """Consume blanks and `pattern`, or nothing if `pattern` does not follow."""
        start = self._offset
        self._accept(BLANKS)
        if not (match := self._accept(pattern)):
            self._offset = start
        return match

    def _accept_keyword(self, keywords: str) -> bool:
        return bool(self._accept_token(f"(?:{keywords}){WORD_END}"))

    def _skip_newlines(self) -> None:
        while self._accept_token("\n"):
            while self._pending_heredocs:
                self._expect(self._pending_heredocs.pop(0))
        self._accept(BLANKS)

    def _parse_list(self, closing: str = "", *, is_root: bool = False) -> CommandList:
        """Parse commands up to the end of a list, and then the pattern `closing`."""
        pipelines: CommandList = []
        self._skip_newlines()
        while not LIST_END.match(self._text, self._offset):
            is_exit = EXIT.match(self._text, self._offset)
            pipelines += self._parse_and_or_list()
            if is_root and is_exit:  # The shell reads no further, so data may follow.
                return pipelines
            if separator := self._accept_token(r";(?![;&])|&"):
                pipelines[-1].operator = separator[0]
            self._skip_newlines()
        self._expect(r"\Z" if is_root else closing)
        return pipelines

    def _parse_and_or_list(self) -> CommandList:
        pipelines = [self._parse_pipeline()]
        while operator := self._accept_token(r"&&|\|\|"):
            pipelines[-1].operator = operator[0]
            self._skip_newlines()
            if operator[0] == "||" and not FAILING_EXIT.match(self._text, self._offset):
                for pipeline in pipelines:
                    pipeline.is_tested = True
            pipelines.append(self._parse_pipeline())
        return pipelines

    def _parse_pipeline(self) -> Pipeline:
        start = self._offset
        while self._accept_keyword("!|time(?: +-p)?(?! +-)"):
            pass
        is_negated = "!" in self._text[start : self._offset]
        stages = [self._parse_command()]
        while self._accept_token(r"\|(?!\|)&?"):
            self.has_pipes = True
            self._skip_newlines()
            stages.append(self._parse_command())
        return Pipeline(stages, is_negated)

    def _parse_command(self) -> Command:
        self._accept(BLANKS)
        command = Command(self._offset, self._offset)
        parent, self._command = self._command, command
        if match := self._accept(FUNCTION_HEADER):
            self._skip_newlines()
            self.functions.setdefault(match[1] or match[2], []).append(self._parse_command())
        elif self._parse_compound_command(command):
            while self._parse_redirection():
                pass
        else:
            self._parse_simple_command(command)
        command.end, self._command = self._offset, parent
        return command

    def _parse_compound_command(self, command: Command) -> bool:
        if self._skip_arithmetic():
            pass
        elif self._accept(r"\("):
            command.bodies.append(self._parse_list(r"\)"))
        elif self._accept_keyword(r"\{"):
            command.bodies.append(self._parse_list(r"\}"))
        elif self._accept_keyword(r"\[\["):
            while not self._accept_keyword(r"\]\]"):
                if not self._accept_token(r"[\n&|<>();]"):
                    self._require_word()
        elif self._accept_keyword("if"):
            while not command.conditions or self._accept_keyword("elif"):
                command.conditions.append(self._parse_list("then"))
                command.bodies.append(self._parse_list())
            if self._accept_keyword("else"):
                command.bodies.append(self._parse_list())
            self._expect("fi")
        elif self._accept_keyword("while|until"):
            command.is_loop = True
            command.conditions.append(self._parse_list("do"))
            command.bodies.append(self._parse_list("done"))
        elif self._accept_keyword("for|select"):
            command.is_loop = True
            command.bodies.append(self._parse_for_loop())
        elif self._accept_keyword("case"):
            self._parse_case(command)
        else:
            return False
        return True

    def _skip_arithmetic(self) -> bool:
        """Consume `((...))`, unless the text is two nested subshells."""
        start = self._offset
        if self._accept_token(r"\(\("):
            self._skip_to_closing("(", ")")
            if self._accept(r"\)"):
                return True
        self._offset = start
        return False

    def _parse_for_loop(self) -> CommandList:
        if not self._skip_arithmetic():
            self._require_word()
            self._skip_newlines()
            if self._accept_keyword("in"):
                while self._parse_word():
                    pass
        self._accept_token(";")
        self._skip_newlines()
        self._expect("do")
        return self._parse_list("done")

    def _parse_case(self, command: Command) -> None:
        self._require_word()
        self._skip_newlines()
        self._expect("in")
        self._skip_newlines()
        while not self._accept_keyword("esac"):
            while not self._accept_token(r"\)"):
                self._accept_token(r"[(|]")
                self._require_word()
            command.bodies.append(self._parse_list(";;&|;;|;&|(?=esac)"))
            self._skip_newlines()

    def _parse_simple_command(self, command: Command) -> None:
        while True:
            if self._parse_redirection():
                continue
            if not (word := self._parse_word()):
                break
            command.words.append(word)
        if self._offset == command.start:
            raise self._build_error()
        self.simple_commands.append(command)

    def _parse_redirection(self) -> bool:
        if not (match := self._accept_token(REDIRECTION)):
            return False
        target = self._require_word()
        if (operator := match[0].lstrip("0123456789")) in ("<<", "<<-"):
            delimiter = re.escape(re.sub(r"""['"\\]""", "", self._text[target.start : target.end]))
            indent = r"\t*" if operator == "<<-" else ""
            self._pending_heredocs.append(re.compile(rf"(?:.*\n)*?{indent}{delimiter}(?:\n|\Z)"))
        return True

    def _require_word(self) -> Word:
        if not (word := self._parse_word()):
            raise self._build_error()
        return word

    def _parse_word(self) -> Word | None:
        previous_end = self._offset
        self._accept(BLANKS)
        start = self._offset
        expansions: list[Span] = []
        while True:
            if self._accept(LITERAL) or self._parse_expansion(expansions):
                continue
            if self._accept('"'):
                self._parse_double_quoted(expansions)
            elif self._accept(r"[<>]\("):
                self._command.process_substitutions.append(self._parse_list(r"\)"))
            elif self._offset > start and self._accept(r"(?<=[=?*+@!])\("):  # Array or extglob.
                self._skip_to_closing("(", ")")
            else:
                break
        if self._offset == start:
            self._offset = previous_end
            return None
        return Word(start, self._offset, expansions)

    def _parse_double_quoted(self, expansions: list[Span]) -> None:
        while not self._accept('"'):
            if not self._parse_expansion(expansions):
                self._expect(ESCAPE_OR_CHARACTER)

    def _parse_expansion(self, expansions: list[Span]) -> bool:
        start = self._offset
        if self._accept(r"\$(?=\()"):
            if not self._skip_arithmetic():
                self._expect(r"\(")
                self._command.command_substitutions.append(self._parse_list(r"\)"))
        elif self._accept(r"\$\{"):
            self._skip_to_closing("${", "}")
        elif match := self._accept(BACKQUOTED):
            if "\\" not in match[0] and not self._pending_heredocs:
                text, self._text, self._offset = (
                    self._text,
                    self._text[: match.end() - 1],
                    start + 1,
                )
                self._command.command_substitutions.append(self._parse_list(r"\Z"))
                self._text, self._offset = text, match.end()
        elif not self._accept(PARAMETER):
            return False
        if self._offset > start + 1:  # A lone $ is literal.
            expansions.append(Span(start, self._offset))
        return True

    def _skip_to_closing(self, opening: str, closing: str) -> None:
        """Consume text through the `closing` bracket, without recording its commands."""
        parent, self._command = self._command, Command(0, 0)
        while not self._accept(re.escape(closing)):
            if self._accept(re.escape(opening)):
                self._skip_to_closing(opening, closing)
            elif self._accept('"'):
                self._parse_double_quoted([])
            elif not (self._accept("'[^']*'") or self._parse_expansion([])):
                self._expect(ESCAPE_OR_CHARACTER)
        self._command = parent
