"""Fails with a message that looks like a line of Hadoop's log."""

from mrjob.job import MRJob


class Failing(MRJob):
    def mapper(self, _, line):
        raise ValueError(f"bad CSV row: {line}")


if __name__ == "__main__":
    Failing.run()
