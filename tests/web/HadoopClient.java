import java.io.IOException;
import java.util.Arrays;
import java.util.Random;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.fs.permission.*;
import org.apache.hadoop.io.*;
import org.apache.hadoop.io.SequenceFile.CompressionType;
import org.apache.hadoop.io.compress.DefaultCodec;

/** Uses a directory through Hadoop's own client, and prints results: OPERATION webhdfs://... */
public class HadoopClient {
  static final Configuration CONF = new Configuration();

  interface Action {
    void run() throws IOException;
  }

  public static void main(String[] args) throws IOException {
    Path directory = new Path(args[1]);
    try (FileSystem fs = directory.getFileSystem(CONF)) {
      switch (args[0]) {
        case "use" -> runFileOperations(fs, directory);
        case "write" -> writeRecords(directory);
        case "read" -> readRecords(fs, directory);
        default -> throw new IllegalArgumentException(args[0]);
      }
    }
  }

  static void runFileOperations(FileSystem fs, Path directory) throws IOException {
    byte[] content = new byte[2_500_000];
    new Random(1).nextBytes(content);
    Path file = new Path(directory, "a+b %20;\u00e9=c");
    try (FSDataOutputStream out = fs.create(file, false, 4096, (short) 2, 1 << 20)) {
      out.write(content, 0, 2_000_000);
    }
    try (FSDataOutputStream out = fs.append(file)) {
      out.write(content, 2_000_000, 500_000);
    }
    try (FSDataInputStream in = fs.open(file)) {
      printResult("read", Arrays.equals(in.readAllBytes(), content));
      in.seek(1_500_000);
      printResult("seek", in.read() == (content[1_500_000] & 255));
    }
    printResult("listed", fs.listStatusIterator(directory).next().getPath().equals(file));
    printResult("blocks", fs.getFileBlockLocations(file, 0, 1_500_000).length);
    printResult("checksum", fs.getFileChecksum(file).getAlgorithmName().endsWith("CRC32C"));
    printResult("space", fs.getContentSummary(directory).getSpaceConsumed());
    printResult("names", fs.getQuotaUsage(directory).getFileAndDirectoryCount());
    printResult("capacity", fs.getStatus().getCapacity() > 0);
    printResult("block size", fs.getServerDefaults(directory).getBlockSize());
    printResult("xattrs", fs.getXAttrs(file).size() + fs.listXAttrs(file).size());
    printResult("home", fs.getHomeDirectory().toUri().getPath());
    printResult("trash", fs.getTrashRoot(file).toUri().getPath());

    Path other = new Path(directory, "other+1");
    printResult("create again", describeOutcome(() -> fs.create(file, false).close()));
    printResult("open nothing", describeOutcome(() -> fs.open(other).read()));
    printResult("truncate", fs.truncate(file, 10));
    try (FSDataOutputStream out = fs.create(other)) {
      out.write(content, 10, 5);
    }
    fs.concat(file, new Path[] {other});
    printResult("concat", fs.getFileStatus(file).getLen() + " " + fs.exists(other));
    printResult("rename", fs.rename(file, other));
    fs.setPermission(other, new FsPermission("400"));
    fs.setTimes(other, 1000, -1);
    FileStatus status = fs.listStatus(directory)[0];
    printResult("status", status.getPermission() + " " + status.getModificationTime());
    printResult("may read", describeOutcome(() -> fs.access(other, FsAction.READ)));
    printResult("may write", describeOutcome(() -> fs.access(other, FsAction.WRITE)));
    printResult("delete full", describeOutcome(() -> fs.delete(directory, false)));
    printResult("delete", fs.delete(directory, true));
  }

  static void writeRecords(Path directory) throws IOException {
    for (CompressionType type : CompressionType.values()) {
      try (SequenceFile.Writer writer =
          SequenceFile.createWriter(
              CONF,
              SequenceFile.Writer.file(new Path(directory, type.name())),
              SequenceFile.Writer.keyClass(Text.class),
              SequenceFile.Writer.valueClass(LongWritable.class),
              SequenceFile.Writer.compression(type, new DefaultCodec()))) {
        for (long number = 0; number < 20_000; number++) {
          writer.append(new Text(type + "-" + number), new LongWritable(-number * number));
        }
      }
    }
  }

  static void readRecords(FileSystem fs, Path directory) throws IOException {
    Text key = new Text(), value = new Text();
    StringBuilder lines = new StringBuilder();
    for (FileStatus part : fs.globStatus(new Path(directory, "*/part-*"))) {
      try (var reader = new SequenceFile.Reader(CONF, SequenceFile.Reader.file(part.getPath()))) {
        while (reader.next(key, value)) {
          lines.append(reader.getCompressionType() + "\t" + key + "\t" + value + "\n");
        }
      }
    }
    System.out.print(lines);
  }

  static String describeOutcome(Action action) {
    try {
      action.run();
      return "done";
    } catch (IOException error) {
      return error.getClass().getSimpleName();
    }
  }

  static void printResult(String name, Object value) {
    System.out.println(name + ": " + value);
  }
}
