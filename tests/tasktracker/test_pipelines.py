"""Failed stages in shell pipelines, under real shells."""

import os
import shlex
import shutil
import subprocess
from itertools import product

import pytest

from howdah.common.counter_names import FRAMEWORK_GROUP
from howdah.protos.generated.job_pb2 import Command, StreamFormat, TaskConfig
from howdah.protos.generated.task_pb2 import AttemptResult
from howdah.tasktracker.errors import TaskFailure
from howdah.tasktracker.reporter import Reporter
from howdah.tasktracker.streaming.command import UserCommand

SHELLS = [shell for shell in ("dash", "bash") if shutil.which(shell)]
SMALL_INPUT, LARGE_INPUT = b"b\na\n", b"row\n" * 500_000
SCRIPTS = {
    "crash": "cat; echo 'division by zero' >&2; exit 1",
    "log": "echo 'Traceback: caught an Exception' >&2; cat",
    "count": "echo reporter:counter:g,n,1 >&2; cat",
    "killed": "cat; kill -9 $$",
    "inner.sh": "./crash | sort",
    "wrapper.sh": '"$@"',
    "template.sh": "echo @X@ | cat",
    "library.sh": "alias sort='sort -r' tr='A=1 tr'\nrev() { false; echo function; }",
    "caller.sh": 'show() { echo "${BASH_SOURCE[*]} ${FUNCNAME[*]} ${BASH_LINENO[*]}"; }',
}
ENVIRONMENT = {b"PATH": os.environb[b"PATH"], b"dotted.name": b"value"}


@pytest.fixture
def run_command(tmp_path):
    for name, text in SCRIPTS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)

    def run_command(*argv, data=SMALL_INPUT, timeout_ms=60_000, **rules):
        report, output = Reporter("attempt", lambda progress: None), bytearray()
        stream = StreamFormat(separator=b"\t", key_fields=1)
        command = UserCommand(
            Command(argv=map(os.fsencode, argv), input=stream, output=stream),
            TaskConfig(reporter_prefix=b"reporter:", timeout_ms=timeout_ms, **rules),
            report,
        )
        list(command.run(iter([data]), tmp_path, ENVIRONMENT, output.extend))
        report.complete_result(result := AttemptResult())
        return bytes(output), result

    return run_command


FAILING_SCRIPTS = [
    "./crash | sort",
    "cat | ./crash | sort",
    "./crash | head -n 100",
    "./crash | sort >out && cat out",
    "./crash | sort; exit $?",
    "cat | ./crash; echo done",
    "set -ex; ./crash | sort",
    "no-such-program | sort",
    "grep a missing.txt | sort",
    "./killed 2>/dev/null | sort",
    "./crash 2>err.log | sort",
    "exec 2>err.log; ./crash | sort",
    "{ cat | ./crash; } | sort",
    "cat | (./crash) | sort",
    "f() { ./crash | sort; }; f",
    "f() { ./crash; }; f | sort",
    'echo "$(./crash | sort)"',
    "for i in 1 2; do ./crash | sort; done",
    "for i in 1 2; do ./crash; done | sort",
    "./crash | sort & wait",
    "./crash | sort || exit 1",
    "x=`./crash | sort`; echo $x",
    "{ cat; echo 'bad row' >&2; exit 1; } | sort",
    "while read x; do [ $x = b ] || { echo 'bad row' >&2; exit 2; }; echo $x; done | sort",
    "p=./crash; A=1 $p | sort",
    ". ./library.sh; ./crash | sort",
    "sh -ex wrapper.sh ./crash | cat",
    "./crash | sort\nexit 0\nit's ( data",
]


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("script", FAILING_SCRIPTS)
def test_failed_stage_fails_command(run_command, shell, script):
    with pytest.raises(TaskFailure, match="The pipeline stage that failed"):
        run_command(shell, "-c", script)


PASSING_SCRIPTS = [
    "set -- a b; run=eval; $run 'echo $# $1' | cat",
    "grep missing | sort",
    "./log | grep missing | ./log",
    "./count | grep missing | ./count",
    "set -ex; grep missing | sort",
    "sh -ex wrapper.sh grep missing | ./log",
    "while read x; do [ $x = b ] && echo $x; done | ./log",
    "{ ./crash || true; } | sort",
    "cat | ./crash || echo handled",
    "cat | ./crash; echo $?",
    "{ ./log | sort; } 2>&1 | sort",
    "false; echo $? | cat",
    "cat <<E | tr a b # c | d\na | 'a\nE\necho 'x | y' \"|\" \\|",
    "case a in a|b) echo x | cat;; (*) ;; esac | cat",
    "echo $((1 | 2)) ${unset:-a|b} `echo a | cat` $(echo b | cat) |\n cat",
    "! echo a | grep b; echo $?",
    "set -e; { false; echo unreachable; } | cat",
    "x='a  b'; sh -c \"echo '$x' \\$0 | cat\" name",
    "exec cat | (sort) >out; cat out",
    # Nested scripts and literal text.
    "mkdir -p sub; echo 'echo SUB' | cat >sub/inner.sh; cd sub; sh inner.sh",
    "cp template.sh t; sed s/@X@/filled/ t | cat >template.sh; sh template.sh; cp t template.sh",
    "C='echo a && echo b'; bash -c \"$C | wc -l\" | cat",
    "C='cd /usr; pwd'; sh -c \"$C | cat; pwd\"",
    "C='cat # comment'; sh -c \"echo a | $C\"",
    "cat | xargs echo sh -c 'a | b'",
    "cat | xargs -I f sh -c 'echo f | cat'",
    "cat <<'E' | cat\n${BASH_SOURCE[0]} | b\nE\necho 'literal $BASH_SOURCE'",
    # The state of the shell.
    "f() { echo $?; }; false; f | cat; false; expr $? | cat",
    'basename "$0" | cat; pwd; ls | cat; echo $- $# $LINENO',
    "set -a; A=1 env | sort | cat",
    "env | sort",
    "set -uC; IFS=1; cat | grep missing | cat; echo $?",
    "set | grep -c howdah_run | cat",
    "exec 9>&1; sh -c 'echo a >&9' | cat",
    "alias cat='sort -r'\ncat | uniq",
    ". ./library.sh\nseq 3 | sort | tr 1 x | cat",
    "set -e; . ./library.sh\nrev | cat",
    "yes | head -n 2",
    # Failures that the script handles or requests.
    "cat optional.txt | grep x || echo fallback",
    "if ls /missing | grep -q x; then echo y; else echo n; fi",
    "f() { ls /missing | grep -q x; }; while f; do :; done; ! ls /missing | grep x",
    "ls /missing 2>&1 | wc -l; ls /missing 2>/dev/null | wc -l",
    "timeout -s KILL 0.05 sleep 3 | cat; timeout 0.05 sleep 3 | cat; (exit 130) | cat",
    "{ rm missing; cat; } | sort",
    "cat | while read x; do ls $x; done; echo $?",
    "{ echo message >&2; exit 1; } 2>/dev/null | cat",
    "{ (echo message >&2; exit 1); x=$(echo message >&2; exit 1); echo $?; } | cat",
    "(echo message >&2; exit 3); echo $? | cat",
    "cat | { echo message >&2; exit 3; } || echo $?",
    # Output on stderr that is not an error message.
    "while read x; do echo reporter:counter:a,b,1 >&2; [ $x = b ] && echo $x; done | sort",
    "sh -c './count | grep missing' | cat",
    "f() { echo filtering >&2; grep missing; }; f | sort",
    "grep -E '*missing' | cat",
    "PS4='[t] '; set -x; sh -c 'exit 1' 'a\nb' | cat",
]
BASH_PASSING_SCRIPTS = [
    "set -E; trap 'echo ERR' ERR; cat | grep missing | cat; echo end",
    "set -E; trap 'echo ERR' ERR; cat | grep missing; { grep missing; } | cat; echo end",
    "set -E; trap 'echo ERR' ERR; . ./library.sh; cat | grep missing | cat; echo end",
    "set -Ee; trap 'echo failed >&2; exit 1' ERR; cat | grep missing | wc -l",
    "trap 'echo exit' EXIT; cat | wc -l",
    'cat | grep missing | cat; :; cat missing | cat; echo "${PIPESTATUS[@]}"',
    "set -o pipefail; cat missing | cat; echo $?; yes | head -n 1; :",
    'cat | wc -l; echo "${#BASH_SOURCE[@]} ${BASH_SOURCE[*]}"; . ./caller.sh; show',
    "echo a >/dev/null; expr $_ | cat",
    "expr $BASH_SUBSHELL | cat; cat | { echo $BASH_SUBSHELL; }",
    "f() { cat | cat; }; f; declare -f",
    "f() { seq 2 | cat; }; export -f f; f; bash -c f",
    "shopt -s lastpipe; seq 2 | read x; echo $x",
    "ls /missing |& wc -l",
    "diff <(sort) <(seq 2) | tail -n 1",
    "ulimit -n 20; cat | cat",
]


@pytest.mark.parametrize("is_file", [False, True])
@pytest.mark.parametrize(
    ("shell", "script"),
    [*product(SHELLS, PASSING_SCRIPTS), *product(["bash"], BASH_PASSING_SCRIPTS)],
)
def test_output_equals_that_of_unmodified_script(run_command, tmp_path, shell, script, is_file):
    (tmp_path / "m.sh").write_text(script)
    argv = [shutil.which(shell), *(["m.sh"] if is_file else ["-c", script])]
    expected = subprocess.run(
        argv, cwd=tmp_path, env=ENVIRONMENT, input=SMALL_INPUT, capture_output=True
    ).stdout
    assert run_command(*argv)[0] == expected


@pytest.mark.parametrize(
    "script",
    [
        "#!/usr/bin/env -S bash -eu\n./crash | cat",
        "#!/bin/bash\ncat < <(./crash)",
        '#!/bin/bash\ncd "$(dirname "${BASH_SOURCE[0]}")"; ./crash | cat',
        "#!/bin/sh\n" + "if false; then cat | cat; fi\n" * 400 + "./crash | cat",
    ],
    ids=["env -S", "process substitution", "BASH_SOURCE", "400 pipelines"],
)
def test_failed_stage_in_script_file_fails_command(run_command, tmp_path, script):
    (tmp_path / "m.sh").write_text(script)
    with pytest.raises(TaskFailure, match=r"stage that failed is: \./crash"):
        run_command("m.sh")


def test_script_with_absolute_path_is_checked(run_command, tmp_path):
    with pytest.raises(TaskFailure, match=r"stage that failed is: \./crash"):
        run_command(str(tmp_path / "inner.sh"))


def test_shell_after_prefix_commands_is_checked(run_command):
    with pytest.raises(TaskFailure, match=r"stage that failed is: \./crash"):
        run_command("env", "A=1", "nice", "-n", "0", "sh", "inner.sh")


def test_unchecked_script_adds_warning(run_command):
    _, result = run_command("bash", "-c", "cat | cat; declare -f")
    assert "not checked for failed stages: the script runs declare" in result.warnings[0]


COPY = shlex.join(["python3", "-c", "import sys\nfor line in sys.stdin: print(line, end='')"])


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    "script",
    [
        "./log | head -n 1",
        "head -n 1 | ./log",
        f"{COPY} | head -n 1",
        f"{COPY} | {COPY} | head -n 1 | cat",
        f"{{ cat | {COPY}; true; }} | head -n 1",
    ],
)
def test_broken_pipe_before_head_is_not_failure(run_command, shell, script):
    assert run_command(shell, "-c", script, data=LARGE_INPUT)[0] == b"row\n"


def test_script_file_keeps_name_and_arguments(run_command, tmp_path):
    (tmp_path / "m.sh").write_text('#!/bin/bash\necho "$0 ${BASH_SOURCE[0]} $1 $LINENO" | cat\n')
    assert run_command("m.sh", "a b")[0] == b"./m.sh ./m.sh a b 2\n"
    with pytest.raises(TaskFailure, match=r"stage that failed is: \./crash"):
        run_command("inner.sh")


def test_stage_stderr_reaches_log_and_counters(run_command):
    _, result = run_command("sh", "-c", "./count | ./log | ./count")
    assert [each.value for each in result.counters if each.group != FRAMEWORK_GROUP] == [2]
    assert result.stderr == b"Traceback: caught an Exception\n"


def test_tolerated_exit_status_applies_to_stages(run_command):
    output, result = run_command("sh", "-c", "./crash | sort", tolerate_exit_status=True)
    assert output == b"a\nb\n"
    assert "status 1" in result.warnings[0]


def test_stage_reports_do_not_reset_timeout(run_command):
    with pytest.raises(TaskFailure, match="Timed out"):
        run_command("sh", "-c", "while :; do expr 0 | cat >/dev/null; done", timeout_ms=300)
