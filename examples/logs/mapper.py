#!/usr/bin/env python3
"""Prints each request of a web server's access log as JSON, and counts the other lines."""

import json
import re
import sys
from datetime import datetime, timezone

REQUEST = re.compile(r'\S+ \S+ \S+ \[([^]]+)\] "\S+ (\S+)[^"]*" (\d{3}) (\d+|-)')


def parse_request(line):
    """Return the columns of `line`, or raise ValueError if it is not in the Common Log Format."""
    if not (match := REQUEST.match(line)):
        raise ValueError(line)
    time = datetime.strptime(match[1], "%d/%b/%Y:%H:%M:%S %z").astimezone(timezone.utc)  # noqa: UP017
    return {
        "day": time.date().isoformat(),
        "time": time.isoformat(),
        "url": match[2],
        "status": int(match[3]),
        "bytes": None if match[4] == "-" else int(match[4]),
    }


request_count = malformed_count = 0
for line in sys.stdin.buffer:
    try:
        print(json.dumps(parse_request(line.decode(errors="backslashreplace"))))
        request_count += 1
    except ValueError:
        if line.strip():
            malformed_count += 1
            print("reporter:counter:Logs,Malformed lines,1", file=sys.stderr)

if malformed_count and not request_count:
    sys.exit(f"All {malformed_count} lines are malformed. Expected the Common Log Format.")
