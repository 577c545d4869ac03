import sys

previous, total = None, 0
for line in sys.stdin:
    word, _, count = line.partition("\t")
    if word == previous:
        total += int(count)
        continue
    if previous is not None:
        print(previous, total, sep="\t")
    previous, total = word, int(count)
if previous is not None:
    print(previous, total, sep="\t")
