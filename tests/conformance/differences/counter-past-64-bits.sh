# Hadoop: A counter wraps around at 64 bits.
# Ours: Sums are exact, within a task and over the tasks of a job.
mkdir in
echo a > in/a.txt
echo b > in/b.txt
cat > m.sh <<'M'
cat
echo reporter:counter:G,job,9223372036854775807 >&2
echo reporter:counter:G,task,-9223372036854775808 >&2
echo reporter:counter:G,task,-9223372036854775808 >&2
echo reporter:counter:G,line,100000000000000000000 >&2
M
hadoop fs -mkdir -p $D && hadoop fs -put in $D/
mapred streaming -files m.sh -input $D/in -output $D/out -mapper 'sh m.sh' 2>&1 | grep -oE '\b(job|task|line)=.*'
