# -rm -safely deletes a directory with more files than the limit only after a confirmation.
hadoop fs -mkdir -p $D && hadoop fs -touchz $D/a $D/b
for answer in '' n Y; do
  echo $answer | hadoop fs -D hadoop.shell.safely.delete.limit.num.files=1 -rm -r -safely $D >/dev/null
  hadoop fs -test -e $D/a; echo "answer '$answer': test $?"
done
