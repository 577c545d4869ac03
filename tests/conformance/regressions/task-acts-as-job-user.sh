# A file command inside a task acts as the job's user, also when our commands are not on PATH.
hadoop fs -mkdir -p $D/private && hadoop fs -chmod 777 $D && hadoop fs -chmod 700 $D/private
echo a | hadoop fs -put - $D/in.txt
cat > submit.py <<'P'
import os, howdah
d = os.environ["D"]
os.environ["PATH"] = os.defpath
mapper = f"sh -c 'cat; hadoop fs -touchz {d}/created; hadoop fs -touchz {d}/private/f; echo $?'"
howdah.connect(user="ann").jobs.run(input=f"{d}/in.txt", output=f"{d}/out", mapper=mapper)
P
"$(dirname "$(readlink -f "$(command -v howdah)")")/python" submit.py >&2
hadoop fs -stat %u $D/created
hadoop fs -cat $D/out/part-00000 | cut -f1
