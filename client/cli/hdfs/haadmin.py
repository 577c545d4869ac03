"""`hdfs haadmin` and `mapred haadmin`: report and change which master is active."""

import sys
from collections.abc import Callable
from functools import partial

from ....common.cluster.discovery import MasterRole, find_cluster, split_list
from ....common.conf import keys
from ....common.conf.properties import Properties
from ....common.errors import HowdahError, UnreachableError, UsageError, format_error
from ...failover_admin import FailoverAdmin
from .. import generic_options

HELP = """\
Usage: {launcher} haadmin [generic options] {nameservice_option}COMMAND

  -getServiceState ID     Print whether that {role} is active or standby
  -getAllServiceState     Print the address and the state of each {role}
  -failover FROM_ID TO_ID Make the standby active, and wait until it is
  -checkHealth ID         Print nothing if it is serving, or could take over

The exit status is 0, or 255 on an error.

{generic_help}

Examples:
  {launcher} haadmin -getAllServiceState
  {launcher} haadmin -failover {id_prefix}1 {id_prefix}2"""
ERROR_STATUS = 255
MANUAL_TRANSITIONS = ("-transitionToActive", "-transitionToStandby", "-transitionToObserver")


def _run_haadmin(role: MasterRole, argv: list[str]) -> int:
    """Run the entry of COMMANDS that `argv` names, on the masters of `role`."""
    try:
        properties, args = generic_options.parse_generic_options(argv)
        if not args or generic_options.is_help_requested(args):
            print(_format_help(role))
            return 0 if args else ERROR_STATUS
        if role == "NameNode" and generic_options.normalize_option(args[0]) == "-ns":
            _select_nameservice(properties, args[1:2])
            args = args[2:] or [""]
        name, operands = generic_options.normalize_option(args[0]), args[1:]
        if name in MANUAL_TRANSITIONS:
            raise UsageError(f"Failover is automatic, so {name} is not supported. Use -failover.")
        if name not in COMMANDS:
            raise generic_options.make_unknown_error("command", name, COMMANDS)
        run_command, operand_names = COMMANDS[name]
        if len(operands) != len(operand_names):
            usage = " ".join([name, *operand_names])
            raise UsageError(f"Incorrect number of arguments. Write {usage}.")
        with FailoverAdmin(find_cluster(properties)) as admin:
            run_command(admin, role, *operands)
    except (HowdahError, OSError) as error:
        print(f"haadmin: {format_error(error)}", file=sys.stderr)
        return ERROR_STATUS
    return 0


def _format_help(role: MasterRole) -> str:
    is_namenode = role == "NameNode"
    return HELP.format(
        role=role,
        launcher="hdfs" if is_namenode else "mapred",
        id_prefix="nn" if is_namenode else "jt",
        nameservice_option="[-ns NAMESERVICE] " if is_namenode else "",
        generic_help=generic_options.GENERIC_HELP,
    )


def _select_nameservice(properties: Properties, operands: list[str]) -> None:
    nameservices = split_list(properties.get_trimmed(keys.NAMESERVICES))
    if not operands or operands[0] not in nameservices:
        raise UsageError(f"-ns takes a name in {keys.NAMESERVICES}: {', '.join(nameservices)}.")
    properties[keys.DEFAULT_FS] = f"hdfs://{operands[0]}"


def _print_service_state(admin: FailoverAdmin, role: MasterRole, service_id: str) -> None:
    status = admin.get_master(role, service_id)
    if status.state == "unreachable":
        raise UnreachableError(
            f"Cannot reach the {role} at {status.address}: {admin.diagnose_master(status)}"
        )
    print(status.state)


def _print_all_service_states(admin: FailoverAdmin, role: MasterRole) -> None:
    for status in admin.list_masters([role]):
        state: str = status.state
        if state == "unreachable":
            state = f"Failed to connect: {admin.diagnose_master(status)}"
        print(f"{status.address:<50} {state:<10}")


def _fail_over(admin: FailoverAdmin, role: MasterRole, source_id: str, target_id: str) -> None:
    admin.fail_over(role, source_id, target_id)
    print(f"Failover from {source_id} to {target_id} successful")


COMMANDS: dict[str, tuple[Callable[..., object], tuple[str, ...]]] = {
    "-getServiceState": (_print_service_state, ("ID",)),
    "-getAllServiceState": (_print_all_service_states, ()),
    "-failover": (_fail_over, ("FROM_ID", "TO_ID")),
    "-checkHealth": (FailoverAdmin.check_health, ("ID",)),
}

administer_namenodes = partial(_run_haadmin, "NameNode")
administer_jobtrackers = partial(_run_haadmin, "JobTracker")
