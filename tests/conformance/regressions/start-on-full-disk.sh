# On a disk that another program keeps full, a start names the cause, and -rm works repeatedly.
unset HADOOP_CONF_DIR; export HOWDAH_HOME=$PWD/disk/home
mkdir disk; mount -t tmpfs -o size=40m tmpfs disk || exit
trap 'howdah stop >/dev/null 2>&1; umount -l disk' EXIT
fill_disk() { cat /dev/zero >> disk/filler 2>/dev/null; }
fill_disk
howdah start 2>&1 | grep -q 'No space left' && echo 'first start names the cause'
howdah stop >/dev/null; rm disk/filler
head -c 10m /dev/zero | hdfs dfs -put - /big; hdfs dfs -touchz /1 /2 /3; howdah start >/dev/null
howdah stop >/dev/null; fill_disk
for name in 1 2 3 big; do hdfs dfs -rm /$name; [ $name = big ] || fill_disk; done
for _ in $(seq 100); do [ -z "$(ls disk/home/datanode-1/blocks)" ] && echo 'blocks are freed' && break; sleep 0.1; done
echo new | hdfs dfs -put - /new; hdfs dfs -cat /new
