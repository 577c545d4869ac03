"""Count words, then list the words that have each count."""

from mrjob.compat import jobconf_from_env
from mrjob.job import MRJob
from mrjob.step import MRStep


class WordsByCount(MRJob):
    SORT_VALUES = True

    def split(self, _, line):
        self.increment_counter("Text", "lines")
        for word in line.split():
            yield word, 1

    def add(self, word, counts):
        yield word, sum(counts)

    def swap(self, word, counts):
        yield sum(counts), word

    def join(self, count, words):
        yield count, jobconf_from_env("words.joined.by", " ").join(words)

    def steps(self):
        count = MRStep(mapper=self.split, combiner=self.add, reducer=self.swap)
        return [count, MRStep(reducer=self.join)]


if __name__ == "__main__":
    WordsByCount.run()
