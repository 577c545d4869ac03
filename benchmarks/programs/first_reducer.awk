BEGIN { FS = "\t" }
{ key = $1 "" }
NR == 1 || key != previous { print $1 "\t" $2; previous = key }
