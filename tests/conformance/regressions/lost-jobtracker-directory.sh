# A JobTracker with a new directory leaves its predecessor's open job held, until that job is killed.
export HOWDAH_HOME=$PWD/home HADOOP_CONF_DIR=$PWD/conf
read nn jt dn < <(python3 -c "
import socket
held = [socket.create_server(('127.0.0.1', 0)) for _ in range(3)]
print(*[s.getsockname()[1] for s in held])")
howdah init conf --namenode 127.0.0.1:$nn --jobtracker 127.0.0.1:$jt >/dev/null
trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
hdfs namenode --listen 127.0.0.1:$nn 2>nn.log &
hdfs datanode --listen 127.0.0.1:$dn 2>dn.log &
mapred jobtracker --listen 127.0.0.1:$jt 2>jt.log & first=$!
for i in $(seq 60); do howdah health 127.0.0.1:{$nn,$jt,$dn} >/dev/null 2>&1 && break; sleep 0.5; done
echo a | hdfs dfs -put - /in
job=$(mapred streaming -background -input /in -output /out -mapper cat 2>&1 | grep -o 'job_[0-9_]*' | head -1)
kill $first; wait $first
mapred jobtracker --dir second --listen 127.0.0.1:$jt 2>jt2.log &
for i in $(seq 120); do grep -q "job -kill $job" jt2.log && break; sleep 0.5; done
hdfs dfs -ls -C /.staging | sed "s/$job/JOB/"
mapred job -kill $job | sed "s/$job/JOB/"
hdfs dfs -ls -C /.staging
