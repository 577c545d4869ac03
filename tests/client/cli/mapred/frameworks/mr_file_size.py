"""With mapper_raw, each task runs `hadoop fs` to fetch its file."""

import os

from mrjob.job import MRJob


class FileSize(MRJob):
    def mapper_raw(self, path, uri):
        yield os.path.basename(uri), os.path.getsize(path)


if __name__ == "__main__":
    FileSize.run()
