import json
import sys

write = sys.stdout.write
for event in map(json.loads, sys.stdin):
    write(f"{event['country']}/{event['action']}\t{event['bytes']}\n")
