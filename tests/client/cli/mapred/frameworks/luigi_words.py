"""Upload a text, count its words on the cluster, and fetch the counts."""

from pathlib import Path

import luigi
from luigi.contrib import hadoop, hdfs


class Text(luigi.Task):
    root = luigi.Parameter()

    def output(self):
        return hdfs.HdfsTarget(f"{self.root}/text")

    def run(self):
        with self.output().open("w") as target:
            target.write(Path("text").read_text())


class Count(hadoop.JobTask):
    root = luigi.Parameter()
    n_reduce_tasks = 3

    def requires(self):
        return Text(self.root)

    def output(self):
        return hdfs.HdfsTarget(f"{self.root}/counts", format=hdfs.PlainDir)

    def mapper(self, line):
        for word in line.split():
            yield word, 1

    def reducer(self, word, counts):
        yield word, sum(counts)

    combiner = reducer


class Report(luigi.Task):
    root = luigi.Parameter()

    def requires(self):
        return Count(self.root)

    def output(self):
        return luigi.LocalTarget("report", format=luigi.format.Nop)

    def run(self):
        with self.input().open() as counts, self.output().open("w") as report:
            report.write(counts.read())
