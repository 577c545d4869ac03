"""Every command of the file shell. The parser reads the same usage lines that -help prints."""

from typing import NamedTuple


class Command(NamedTuple):
    """A command's handler and help text. `usage` also defines its flags and operands."""

    name: str
    handler: str  # module.function, in this package.
    usage: str  # [-flag], [-flag VALUE], OPERAND, [OPERAND]; `...` repeats one.
    description: str
    example: str


PUT = Command(
    "put",
    "copy_commands.run_put",
    "[-f] [-p] [-l] [-d] [-t THREADS] [-q QUEUE] LOCAL... [DST]",
    """Copy local files and directories to the cluster: into DST if it is a directory, else
    as DST. LOCAL may be - for standard input. Each file is created atomically.
      -f  Overwrite files
      -p  Keep modes, owners and times
      -l  Store one replica
      -d, -t and -q are accepted and change nothing""",
    "book.txt myinput",
)
GET = Command(
    "get",
    "copy_commands.run_get",
    "[-f] [-p] [-crc] [-ignoreCrc] [-t THREADS] [-q QUEUE] SRC... [LOCAL]",
    """Copy files and directories to this machine, by default into the current directory.
      -f    Overwrite files
      -p    Keep modes and times, and owners where this machine allows it
      -crc  Write Hadoop's .NAME.crc checksum file beside each file
      -ignoreCrc, -t and -q are accepted and change nothing""",
    "joboutput/part-00000 output.txt",
)
ALL_COMMANDS = (
    Command(
        "ls",
        "list_commands.run_ls",
        "[-C] [-d] [-h] [-q] [-R] [-t] [-S] [-r] [-u] [PATH...]",
        """List files and the contents of directories, by default your home directory.
          -C  Print only paths
          -d  List a directory itself
          -h  Print sizes such as 1.5 M
          -q  Print ? for non-printable characters
          -R  List recursively
          -t  Newest first
          -S  Largest first
          -r  Reverse the order
          -u  Use the access time""",
        "-h joboutput",
    ),
    PUT,
    PUT._replace(name="copyFromLocal"),
    Command(
        "moveFromLocal",
        "copy_commands.run_move_from_local",
        "[-f] [-p] [-l] [-d] LOCAL... [DST]",
        "Copy as -put does, and delete each local file once it is stored.",
        "access.log logs",
    ),
    GET,
    GET._replace(name="copyToLocal"),
    Command(
        "moveToLocal",
        "copy_commands.run_move_to_local",
        "[SRC...] [LOCAL]",
        "Not implemented, as in Hadoop. Use -get and then -rm.",
        "",
    ),
    Command(
        "getmerge",
        "copy_commands.run_getmerge",
        "[-nl] [-skip-empty-file] SRC... LOCAL",
        """Concatenate the files in each SRC, by name, into one local file, which is replaced.
          -nl               Add a newline after each file
          -skip-empty-file  But not after an empty one""",
        "joboutput output.txt",
    ),
    Command(
        "appendToFile",
        "copy_commands.run_append_to_file",
        "[-n] LOCAL... DST",
        """Append local files, or - for standard input, to DST, creating it if necessary.
          -n is accepted and changes nothing""",
        "today.log all.log",
    ),
    Command(
        "cp",
        "copy_commands.run_cp",
        "[-f] [-p] [-d] [-t THREADS] [-q QUEUE] SRC... DST",
        """Copy files and directories. Either side may be file://.
          -f  Overwrite files
          -p  Keep modes, owners and times; -pt, -po and -pp keep only times, owners or modes
          -d, -t and -q are accepted and change nothing""",
        "myinput myinput-backup",
    ),
    Command(
        "mv",
        "namespace_commands.run_mv",
        "SRC... DST",
        "Rename, or move into the directory DST. Nothing is ever overwritten.",
        "joboutput results",
    ),
    Command(
        "cat",
        "display_commands.run_cat",
        "[-ignoreCrc] PATH...",
        "Print files.",
        "'joboutput/part-*'",
    ),
    Command(
        "text",
        "display_commands.run_text",
        "[-ignoreCrc] PATH...",
        "Print files as text, decoding compressed files and SequenceFiles.",
        "joboutput/part-00000.gz",
    ),
    Command(
        "head",
        "display_commands.run_head",
        "FILE",
        "Print the first 1024 bytes of a file.",
        "book.txt",
    ),
    Command(
        "tail",
        "display_commands.run_tail",
        "[-f] [-s MILLISECONDS] FILE",
        """Print the last 1024 bytes of a file.
          -f  Keep printing appended data
          -s  The polling interval for -f (default 500)""",
        "-f all.log",
    ),
    Command(
        "mkdir",
        "namespace_commands.run_mkdir",
        "[-p] PATH...",
        """Create directories.
          -p  Create missing parents, and accept an existing directory""",
        "-p logs/2026/01",
    ),
    Command(
        "rm",
        "namespace_commands.run_rm",
        "[-f] [-r] [-R] [-skipTrash] [-safely] PATH...",
        """Delete files, or move them to the trash if fs.trash.interval is set.
          -f          Ignore missing paths
          -r, -R      Delete directories recursively
          -skipTrash  Bypass the trash
          -safely     Ask before deleting a directory of over 100 files""",
        "-r -f joboutput",
    ),
    Command(
        "rmdir",
        "namespace_commands.run_rmdir",
        "[--ignore-fail-on-non-empty] DIRECTORY...",
        "Delete empty directories.",
        "logs/2025",
    ),
    Command(
        "expunge",
        "namespace_commands.run_expunge",
        "[-immediate] [-fs URI]",
        """Delete the trash's checkpoints that are older than fs.trash.interval, and make a new one.
          -immediate  Delete everything in the trash
          -fs         Use the trash of this file system""",
        "-immediate",
    ),
    Command(
        "du",
        "list_commands.run_du",
        "[-s] [-h] [-v] [-x] [PATH...]",
        """Print the size, and the size with all replicas, of each entry of a directory.
          -s  Print one total for each PATH
          -h  Print sizes such as 1.5 M
          -v  Print a header
          -x is accepted and changes nothing""",
        "-s -h myinput",
    ),
    Command(
        "count",
        "list_commands.run_count",
        "[-q] [-u] [-h] [-v] [-x] PATH...",
        """Count the directories, files and bytes at and below each path.
          -q  Print the quota columns first (there are no quotas)
          -u  Print only those
          -h  Print numbers such as 1.5 M
          -v  Print a header
          -x is accepted and changes nothing""",
        "-v myinput",
    ),
    Command(
        "df",
        "list_commands.run_df",
        "[-h] [PATH...]",
        """Print the file system's capacity, and how much is used and free.
          -h  Print sizes such as 1.5 G""",
        "-h",
    ),
    Command(
        "stat",
        "list_commands.run_stat",
        "[-R] [FORMAT] PATH...",
        """Print the status of each path. The default FORMAT is %y.
          %n name    %b bytes    %o block size    %r replication    %F type
          %u owner   %g group    %a mode (644)    %A mode (rw-r--r--)
          %y, %x     modification and access time, in UTC; %Y, %X in milliseconds
          -R  Apply recursively""",
        "'%n has %b bytes' book.txt",
    ),
    Command(
        "test",
        "list_commands.run_test",
        "[-e] [-d] [-f] [-s] [-z] [-r] [-w] PATH",
        """Exit with 0 if the one test given is true, and 1 if not.
          -e exists       -d is a directory    -f is a file
          -s is not empty -z is empty          -r, -w is readable, or writable""",
        "-e joboutput/_SUCCESS",
    ),
    Command(
        "find",
        "list_commands.run_find",
        "[-L] [-H] PATH... [EXPRESSION...]",
        """Print each path, and all below it, for which the whole expression holds.
          -name GLOB, -iname GLOB  The name matches; -iname ignores case
          -print, -print0          Print the path, ended by a newline or a NUL""",
        "logs -name '*.gz'",
    ),
    Command(
        "checksum",
        "display_commands.run_checksum",
        "[-v] FILE...",
        """Print each file's checksum. With -D dfs.checksum.combine.mode=COMPOSITE_CRC it is the
        CRC32C of the content, whatever the block size.
          -v  Print the block size too""",
        "book.txt",
    ),
    Command(
        "touchz", "namespace_commands.run_touchz", "PATH...", "Create empty files.", "logs/_READY"
    ),
    Command(
        "touch",
        "namespace_commands.run_touch",
        "[-a] [-m] [-c] [-t yyyyMMdd:HHmmss] PATH...",
        """Set the times of files to now, creating those that are missing.
          -a, -m  Set only the access time, or the modification time
          -c      Create nothing
          -t      Use this local time""",
        "-t 20260131:120000 book.txt",
    ),
    Command(
        "truncate",
        "namespace_commands.run_truncate",
        "[-w] LENGTH FILE...",
        "Truncate files to LENGTH bytes. The command is synchronous, with or without -w.",
        "1024 all.log",
    ),
    Command(
        "setrep",
        "permission_commands.run_setrep",
        "[-R] [-w] COUNT PATH...",
        """Set the number of replicas of each file at or below each path.
          -w  Wait until the replicas exist""",
        "-w 2 myinput",
    ),
    Command(
        "chmod",
        "permission_commands.run_chmod",
        "[-R] MODE PATH...",
        """Set modes: in octal (644, 1777), or as changes (g+rw,o-r or a+X or +t).
          -R  Apply recursively""",
        "-R go-rwx private",
    ),
    Command(
        "chown",
        "permission_commands.run_chown",
        "[-R] OWNER:GROUP PATH...",
        """Set the owner, the group or both. Only the superuser can change an owner.
          -R  Apply recursively""",
        "-R etl:staff /data",
    ),
    Command(
        "chgrp",
        "permission_commands.run_chgrp",
        "[-R] GROUP PATH...",
        """Set the group.
          -R  Apply recursively""",
        "staff /data",
    ),
    Command("help", "", "[COMMAND...]", "Describe these commands, or all of them.", "put"),
    Command("usage", "", "[COMMAND...]", "Print only the usage lines.", "ls"),
)
COMMANDS = {f"-{command.name}": command for command in ALL_COMMANDS}
DEPRECATED = {"-rmr": ("-rm", "-r"), "-lsr": ("-ls", "-R"), "-dus": ("-du", "-s")}
# Hadoop has these. They are reported as unsupported, not as possible misspellings.
UNSUPPORTED = (
    *("-concat", "-getfacl", "-setfacl", "-getfattr", "-setfattr"),
    *("-createSnapshot", "-deleteSnapshot", "-renameSnapshot"),
)
